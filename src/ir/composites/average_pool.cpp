#include "ir/composites/average_pool.h"

#include "ir/composites/resize.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/pooling.h"
#include "ir/ops/views.h"

namespace markstep {
namespace {

// Pooling this gives the number of terms in each window.
Value spatial_ones(Value like, const Dims& sizes) {
  return broadcast(constant_like(like, 1), with_spatial_sizes({1, 1}, sizes));
}

template <bool kGrad>
Value average_divisors(const AveragePoolOp<kGrad>& op, Value x) {
  if (op.divisor != 0) return constant_like(x, static_cast<double>(op.divisor));
  Dims counted = kGrad ? op.sizes : spatial_sizes(x.shape());
  SumPool count{op.windows, kGrad ? spatial_sizes(x.shape()) : op.sizes};
  bool are_all_whole = true;
  for (int64_t axis = 0; axis < counted.rank(); ++axis) {
    Window& window = count.windows[axis];
    if (op.counts_padding) counted[axis] += 2 * std::exchange(window.padding, 0);
    are_all_whole &= window.padding == 0 && window.stops(counted[axis]) == count.sizes[axis];
  }
  return are_all_whole
             ? constant_like(x, static_cast<double>(product(op.windows.each(&Window::size))))
             : emit(count, {spatial_ones(x, counted)});
}

}  // namespace

template <bool kGrad>
Value AveragePoolOp<kGrad>::decompose(const Values& in) const {
  const Value x = cast(in[0], opmath_dtype(in[0].dtype()));
  if (kGrad) return emit(SumPoolGrad{windows, sizes}, {x / average_divisors(*this, x)});
  const Value sums = emit(SumPool{windows, sizes}, {x});
  return sums / average_divisors(*this, x);
}

template <bool kGrad>
Value AdaptivePoolOp<kGrad>::decompose(const Values& in) const {
  const Value x = cast(in[0], opmath_dtype(in[0].dtype()));
  const Dims own = spatial_sizes(x.shape());
  const Resize add_up{Resizing::kSum, kGrad ? own : sizes};
  const auto counts = [&] { return emit(add_up, {spatial_ones(x, kGrad ? sizes : own)}); };
  if (kGrad) return emit(ResizeGrad{Resizing::kSum, sizes}, {x / counts()});
  const Value sums = emit(add_up, {x});
  return sums / counts();
}

template struct AveragePoolOp<false>;
template struct AveragePoolOp<true>;
template struct AdaptivePoolOp<false>;
template struct AdaptivePoolOp<true>;

}  // namespace markstep
