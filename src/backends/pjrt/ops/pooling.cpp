#include "ir/ops/pooling.h"

#include <limits>

#include "backends/pjrt/lowering.h"

namespace markstep::pjrt {
namespace {

// Of two (value, place) pairs. A plugin may meet them in any order, so places settle ties.
Hlos better_maximum(const Hlos& pairs) {
  const Hlo &a = pairs[0], &a_place = pairs[1], &b = pairs[2], &b_place = pairs[3];
  const Hlo as_nan = is_nan(a) & (is_equal(b, b) | (b_place < a_place));
  const Hlo wins = as_nan | (b < a) | (is_equal(a, b) & (a_place < b_place));
  return {select(wins, a, b), select(wins, a_place, b_place)};
}

Hlos lower_max_pool(const MaxPool& op, const Site& site) {
  Builder& builder = site.builder;
  const Hlo& image = site.in[0];
  const Type indices{DType::kI32, image.shape};
  const Hlo places = iota(builder, indices, 2) * image.shape[3] + iota(builder, indices, 3);
  return reduce_windows({image, places},
                        {builder.constant(DType::kF32, -std::numeric_limits<double>::infinity()),
                         builder.constant(DType::kI32, INT32_MAX)},
                        op.rows, op.columns, site.result.shape, better_maximum);
}

Hlo lower_max_pool_grad(const MaxPoolGrad& op, const Site& site) {
  const int64_t area = op.height * op.width, count = site.result.numel();
  const DType dtype = count < INT32_MAX ? DType::kI32 : DType::kI64;
  const Dims planes{site.result.shape[0] * site.result.shape[1],
                    site.in[0].shape[2] * site.in[0].shape[3]};
  const Hlo places = convert(reshape(site.in[1], planes), dtype);
  const Hlo indices =
      select(is_within(places, area), iota(site.builder, places.type(), 0) * area + places, -1);
  return reshape(add_at(filled(site.builder, {DType::kF32, {count}}, 0), 0, flattened(indices),
                        flattened(site.in[0])),
                 site.result.shape);
}

Hlo window_sums(const Hlo& image, const Window& rows, const Window& columns, const Dims& shape) {
  return reduce_windows({image}, {image.builder->constant(DType::kF32, 0)}, rows, columns, shape,
                        [](const Hlos& pair) { return Hlos{pair[0] + pair[1]}; })[0];
}

// With the gradients spaced by the stride, each pixel sums those of the windows that hold it.
Hlo lower_sum_pool_grad(const SumPoolGrad& op, const Site& site) {
  const auto turned = [](const Window& window) {
    return Window{window.size, 1, window.span() - 1 - window.padding, window.dilation};
  };
  const Dims none(4, 0);
  const Hlo spaced =
      pad(site.in[0], 0, none, none, {0, 0, op.rows.stride - 1, op.columns.stride - 1});
  return window_sums(spaced, turned(op.rows), turned(op.columns), site.result.shape);
}

}  // namespace

const Family kPoolingFamily([](Lowerings& all) {
  all.add(lower_max_pool);
  all.add(lower_max_pool_grad);
  all.add(+[](const SumPool& op, const Site& site) {
    return window_sums(site.in[0], op.rows, op.columns, site.result.shape);
  });
  all.add(lower_sum_pool_grad);
});

}  // namespace markstep::pjrt
