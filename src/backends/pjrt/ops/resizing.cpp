// Resizing is linear along each axis: a position of the result is a weighted sum of a few sources.
#include "backends/pjrt/lowering.h"
#include "ir/ops/pooling.h"

namespace markstep::pjrt {
namespace {

// Both are [positions, taps]. A tap that is not used has the source -1; no weights means ones.
struct Taps {
  Hlo sources, weights = {};
};

Taps summing_taps(Builder& builder, int64_t length, int64_t resized) {
  const int64_t most = ceil_div(length, resized) + (length % resized != 0 ? 1 : 0);
  const Type table{DType::kI64, {resized, most}};
  const Hlo at = iota(builder, table, 0);
  const Hlo sources = at * length / resized + iota(builder, table, 1);
  return {select(sources * resized < (at + 1) * length, sources, -1)};
}

// Positions are worked out in f32, as eager's are.
Taps taps_of(Builder& builder, Resizing how, int64_t length, int64_t resized) {
  if (how == Resizing::kSum) return summing_taps(builder, length, resized);
  const auto ratio = [](int64_t a, int64_t b) {
    return static_cast<double>(static_cast<float>(a) / static_cast<float>(b));
  };
  const auto source_at = [&](const Hlo& position) {
    return smaller(convert(position, DType::kI64), length - 1);
  };
  const Hlo at = iota(builder, {DType::kF32, {resized, 1}}, 0);
  if (how == Resizing::kNearest) return {source_at(at * ratio(length, resized))};
  // The sources and the weights must agree on which side of a whole number a position falls.
  const Hlo position =
      how == Resizing::kBilinear
          ? larger(rounded_product(at + 0.5, ratio(length, resized)) - 0.5, 0)
          : rounded_product(at, ratio(length - 1, std::max<int64_t>(resized - 1, 1)));
  const Hlo before = source_at(position);
  const Hlo beyond = smaller(position - convert(before, DType::kF32), 1);
  return {concatenate({before, smaller(before + 1, length - 1)}, 1),
          concatenate({1 - beyond, beyond}, 1)};
}

Hlo weighted(const Hlo& terms, const Taps& taps, int64_t axis) {
  return taps.weights ? terms * spread(taps.weights, {axis, axis + 1}, terms.shape) : terms;
}

Hlo lower_resize(const Resize& op, const Site& site) {
  Hlo image = site.in[0];
  for (const int64_t axis : {2, 3}) {
    Dims shape = image.shape;
    const int64_t length = std::exchange(shape[axis], site.result.shape[axis]);
    if (length == shape[axis]) continue;
    const Taps taps = taps_of(site.builder, op.how, length, shape[axis]);
    image = reshape(sum(weighted(take_or_zero(image, axis, taps.sources), taps, axis), {axis + 1}),
                    shape);
  }
  return image;
}

Hlo lower_resize_grad(const ResizeGrad& op, const Site& site) {
  Hlo gradient = site.in[0];
  for (const int64_t axis : {3, 2}) {
    Dims shape = gradient.shape, by_tap = shape, axes = identity_order(5);
    const int64_t resized = std::exchange(shape[axis], site.result.shape[axis]);
    if (resized == shape[axis]) continue;
    const Taps taps = taps_of(site.builder, op.how, shape[axis], resized);
    by_tap.insert(by_tap.begin() + axis + 1, taps.sources.shape[1]);
    axes.erase(axes.begin() + axis + 1);
    gradient = add_at(filled(site.builder, {DType::kF32, shape}, 0), axis, taps.sources,
                      weighted(spread(gradient, axes, by_tap), taps, axis));
  }
  return gradient;
}

}  // namespace

const Family kResizingFamily([](Lowerings& all) {
  all.add(lower_resize);
  all.add(lower_resize_grad);
});

}  // namespace markstep::pjrt
