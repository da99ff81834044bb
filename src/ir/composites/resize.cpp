// Resizing is linear along each axis: an element of the result is a weighted sum of a few taps.
#include "ir/composites/resize.h"

#include "ir/ops/gather.h"
#include "ir/ops/indexing.h"
#include "ir/ops/reductions.h"

namespace markstep {
namespace {

// One axis of a resize, as it is going forward.
class ResizedAxis {
 public:
  ResizedAxis(Value x, Resizing how, int64_t axis, int64_t length, int64_t new_length, double scale)
      : graph_(x.graph()), axis_(axis), length_(length), new_length_(new_length) {
    if (how == Resizing::kSum) {
      find_window_taps();
      return;
    }
    const DType dtype = position_dtype(how, x.dtype());
    const double step = source_step(how, length, new_length, scale, dtype);
    const Value at = cast(iota(graph_, {new_length, 1}, 0), dtype);
    if (is_nearest(how)) {
      sources_ = source_at((how == Resizing::kNearest ? at : at + 0.5) * step);
    } else {
      // The sources and the weights must agree on which side of a whole number a position falls. A
      // compiler could fuse a multiply-add for only one of them, so the clamp comes in between.
      find_linear_taps(
          how == Resizing::kLinear ? at_least((at + 0.5) * step, 0.5) - 0.5 : at * step,
          x.dtype() == DType::kU8);
    }
  }

  Value forward(Value x) const {
    if (x.dtype() != DType::kU8 || !weights_) return blend(x, weights_);
    // Eager blends bytes in fixed point, with the finest weights that fit into an int16.
    const Value needs_whole_bit = amax(weights_, {0, 1}) * 32768 + 0.5 >= 32768;
    const Value one = reshape(where(needs_whole_bit, constant_like(weights_, 16384), 32768), {});
    const Value sums = blend(cast(x, DType::kF32), floor(weights_ * one + 0.5));
    return cast(at_most(floor(sums / cast(one, DType::kF32) + 0.5), 255), DType::kU8);
  }

  Value backward(Value gradient) const {
    const Dims& shape = gradient.shape();
    const Value terms =
        broadcast(weighted(reshape(gradient, by_tap(shape, 1)), weights_), by_tap(shape, taps()));
    return scatter_slices(broadcast(constant_like(gradient, 0), with_length(shape, length_)), axis_,
                          flat_sources(), reshape(terms, with_length(shape, new_length_ * taps())),
                          Scatter::kAdd);
  }

 private:
  Value source_at(Value position) const {
    return at_most(cast(position, DType::kI64), static_cast<double>(length_ - 1));
  }

  void find_window_taps() {
    const Dims table{new_length_,
                     ceil_div(length_, new_length_) + (length_ % new_length_ != 0 ? 1 : 0)};
    const auto from = static_cast<double>(length_), to = static_cast<double>(new_length_);
    const Value at = iota(graph_, table, 0), sources = at * from / to + iota(graph_, table, 1);
    sources_ = where(sources * to < (at + 1) * from, sources, -1);
  }

  // With `merges_edge`, the last element gets one whole weight, and not two parts of it.
  void find_linear_taps(Value position, bool merges_edge) {
    const auto last = static_cast<double>(length_ - 1);
    const Value before = source_at(position), tap = iota(graph_, {1, 2}, 1);
    Value beyond = at_most(position - cast(before, position.dtype()), 1);
    if (merges_edge) beyond = where(before < last, beyond, 0);
    sources_ = at_most(before + tap, last);
    weights_ = where(equal(tap, 0), 1 - beyond, beyond);
  }

  int64_t taps() const { return sources_.shape()[1]; }
  Value flat_sources() const { return reshape(sources_, {new_length_ * taps()}); }

  Dims with_length(Dims shape, int64_t length) const {
    shape[axis_] = length;
    return shape;
  }
  // The resized shape, with an axis of taps after the resized one.
  Dims by_tap(const Dims& shape, int64_t count) const {
    Dims result = with_length(shape, new_length_);
    result.insert(result.begin() + axis_ + 1, count);
    return result;
  }

  Value weighted(Value terms, Value weights) const {
    if (!weights) return terms;
    Dims shape = weights.shape();
    shape.resize(terms.rank() - axis_, 1);
    return terms * reshape(cast(weights, terms.dtype()), shape);
  }

  Value blend(Value x, Value weights) const {
    const Value terms = weighted(
        reshape(gather_slices(x, axis_, flat_sources()), by_tap(x.shape(), taps())), weights);
    return reshape(taps() == 1 ? terms : sum(terms, {axis_ + 1}),
                   with_length(x.shape(), new_length_));
  }

  Graph& graph_;
  int64_t axis_, length_, new_length_;
  // Both are [new length, taps]. An unused tap has the source -1. Without weights, all are 1.
  Value sources_, weights_;
};

}  // namespace

double source_step(Resizing how, int64_t length, int64_t new_length, double scale, DType dtype) {
  if (how == Resizing::kLinearByCorners) {
    --length;
    new_length = std::max<int64_t>(new_length - 1, 1);
  }
  const double step =
      scale > 0 ? 1 / scale : static_cast<double>(length) / static_cast<double>(new_length);
  return dtype == DType::kF32 ? static_cast<float>(step) : step;
}

template <bool kGrad>
Value ResizeOp<kGrad>::decompose(const Values& in) const {
  const bool only_moves = is_nearest(how) && !kGrad;
  Value x = only_moves ? in[0] : cast(in[0], opmath_dtype(in[0].dtype()));
  // Bytes are rounded after each axis, so the order is eager's: the last axis first.
  for (int64_t index = sizes.rank() - 1; index >= 0; --index) {
    const int64_t axis = kFirstSpatialAxis + index, own = x.shape()[axis], other = sizes[index];
    if (own == other && scales[index] == 0) continue;
    x = kGrad ? ResizedAxis(x, how, axis, other, own, scales[index]).backward(x)
              : ResizedAxis(x, how, axis, own, other, scales[index]).forward(x);
  }
  return x;
}

template struct ResizeOp<false>;
template struct ResizeOp<true>;

}  // namespace markstep
