#include "frontend/lowering/promotion.h"

#include <ATen/native/TypeProperties.h>

#include "runtime/host_tensor.h"

namespace markstep::frontend {
namespace {

// Nearly every op in training has floats of one dtype, perhaps beside real Python numbers.
std::optional<DType> sole_float_dtype(std::span<const TensorOrNumber> operands) {
  std::optional<DType> found;
  for (const TensorOrNumber& operand : operands) {
    const std::optional<DType> own = tensor_dtype(operand);
    if (own ? !is_floating(*own) || found.value_or(*own) != *own
            : operand.number.kind == DType::kC64) {
      return std::nullopt;
    }
    if (own) found = own;
  }
  return found;
}

c10::ScalarType scalar_type_of(const Number& number) {
  if (number.kind == DType::kF32) return c10::get_default_dtype_as_scalartype();
  if (number.kind == DType::kC64) return c10::get_default_complex_dtype().toScalarType();
  return to_torch(number.kind);
}

}  // namespace

std::optional<DType> promoted_dtype(std::span<const TensorOrNumber> operands,
                                    std::span<const Number> numbers) {
  if (std::ranges::count(numbers, DType::kC64, &Number::kind) == 0) {
    if (const std::optional<DType> sole = sole_float_dtype(operands)) return sole;
  }
  const auto join = [](c10::ScalarType& total, c10::ScalarType next) {
    total = total == c10::ScalarType::Undefined ? next : c10::promoteTypes(total, next);
  };
  at::native::ResultTypeState state;
  try {
    for (const TensorOrNumber& operand : operands) {
      const std::optional<DType> own = tensor_dtype(operand);
      if (own && !is_arithmetic(*own)) return std::nullopt;
      const bool has_axes = operand.tensor && operand.tensor->rank() != 0;
      join(has_axes ? state.dimResult
           : own    ? state.zeroResult
                    : state.wrappedResult,
           own ? to_torch(*own) : scalar_type_of(operand.number));
    }
    for (const Number& number : numbers) join(state.wrappedResult, scalar_type_of(number));
    const DType common = from_torch(at::native::result_type(state));
    return is_arithmetic(common) ? std::optional(common) : std::nullopt;
  } catch (const c10::Error&) {
    return std::nullopt;  // The op is then declined, and ATen raises this error for it.
  }
}

DType promoted(DType a, DType b) { return from_torch(c10::promoteTypes(to_torch(a), to_torch(b))); }

}  // namespace markstep::frontend
