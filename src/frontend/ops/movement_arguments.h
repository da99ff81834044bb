// What the ops that index and move elements share in reading their arguments.
#pragma once

#include "frontend/lowering/call.h"

namespace markstep::frontend {

// The dtypes that most of eager's kernels take. Some add complex32 or the wide unsigned integers.
constexpr bool is_common_dtype(DType dtype) {
  return is_arithmetic(dtype) && !is_wide_unsigned(dtype) && dtype != DType::kC32;
}
constexpr bool is_common_or_c32(DType dtype) {
  return is_arithmetic(dtype) && !is_wide_unsigned(dtype);
}
// The common dtypes that have an order and are not bool.
constexpr bool is_real_number(DType dtype) {
  return is_common_dtype(dtype) && !is_complex(dtype) && dtype != DType::kBool;
}

// An op along a dimension sees a tensor with no axes as a vector of one element.
inline Dims at_least_1d(const Dims& shape) { return shape.empty() ? Dims{1} : shape; }
Value at_least_1d(Value x);
inline std::optional<int64_t> axis_in_1d(int64_t dim, const Tensor& tensor) {
  return axis_of(dim, std::max<int64_t>(tensor.rank(), 1));
}

// The number as a scalar of `dtype`, converted as `Scalar::to` does. No value if that would raise.
Value converted_scalar(const Call& call, Number number, DType dtype);
// The same for a number, or for a tensor with no axes that eager reads with `item()`.
Value converted_scalar(const Call& call, const TensorOrNumber& operand, DType dtype);

}  // namespace markstep::frontend
