#include "ir/composites/softmax.h"

#include "frontend/lowering/lowering.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

// A tensor with no axes is taken as a vector of one element.
std::optional<int64_t> softmax_axis(const Tensor& self, int64_t dim) {
  return axis_of(dim, std::max<int64_t>(self.rank(), 1));
}
Value softmax_operand(const Tensor& self) {
  return self.rank() == 0 ? reshape(self.value(), {1}) : self.value();
}

template <Value (*kSoftmax)(Value, int64_t)>
Outcome softmax_in_dtype(Call& /*call*/, const Tensor& self, int64_t dim,
                         std::optional<DType> asked) {
  const auto axis = softmax_axis(self, dim);
  const DType dtype = asked.value_or(self.dtype());
  if (!axis || !is_floating(dtype) || !is_arithmetic(self.dtype())) return kDecline;
  return give(
      contiguous(reshape(kSoftmax(cast(softmax_operand(self), dtype), *axis), self.shape())));
}

// Eager's CPU kernel refuses `half_to_float`.
template <Value (*kSoftmax)(Value, int64_t)>
Outcome lower_softmax(Call& call, const Tensor& self, int64_t dim, bool half_to_float) {
  return half_to_float ? kDecline : softmax_in_dtype<kSoftmax>(call, self, dim, std::nullopt);
}

template <bool kIsLog>
Outcome lower_softmax_backward(Call& /*call*/, const Tensor& gradient, const Tensor& result,
                               int64_t dim, DType input_dtype) {
  const auto axis = softmax_axis(result, dim);
  if (!axis || gradient.shape() != result.shape() || !is_floating(input_dtype) ||
      gradient.dtype() != input_dtype || result.dtype() != input_dtype) {
    return kDecline;
  }
  const Value grad =
      emit(SoftmaxGrad{*axis, kIsLog}, {softmax_operand(gradient), softmax_operand(result)});
  return give(contiguous(reshape(grad, result.shape())));
}

}  // namespace

const Family kSoftmaxFamily([](Lowerings& ops) {
  ops.add("_softmax", lower_softmax<softmax>);
  ops.add("_log_softmax", lower_softmax<log_softmax>);
  ops.add("_safe_softmax", softmax_in_dtype<safe_softmax>);
  ops.add("_softmax_backward_data", lower_softmax_backward<false>);
  ops.add("_log_softmax_backward_data", lower_softmax_backward<true>);
});

}  // namespace markstep::frontend
