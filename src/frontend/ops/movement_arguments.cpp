#include "frontend/ops/movement_arguments.h"

#include <cmath>

#include "ir/ops/elementwise.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

// Whether every value of one dtype is within the range of the other.
bool never_overflows(DType from, DType to) {
  if (from == to) return true;
  if (!is_arithmetic(from) || !is_arithmetic(to) || (is_complex(from) && !is_complex(to)))
    return false;
  if (from == DType::kBool || to == DType::kBool) return true;
  if (is_integer(to))
    return is_integer(from) && size_of(from) < size_of(to) &&
           (is_unsigned(from) || !is_unsigned(to));
  if (real_dtype(to) == DType::kF16) return size_of(from) == 1;
  return is_integer(from) || size_of(real_dtype(from)) <= size_of(real_dtype(to));
}

}  // namespace

Value at_least_1d(Value x) { return reshape(x, at_least_1d(x.shape())); }

Value converted_scalar(const Call& call, Number number, DType dtype) {
  if (dtype == DType::kBool) return call.scalar(number, dtype);
  if (number.kind == DType::kC64 && number.imaginary == 0) number.kind = DType::kF32;
  if (!is_integer(dtype)) return number.fits(dtype) ? call.scalar(number, dtype) : Value();

  const auto fits = [&](int64_t whole) { return Number{DType::kI64, 0, whole}.fits(dtype); };
  if (number.kind == DType::kF32) {
    // The fraction is dropped, but a number below the dtype's least value overflows.
    const double below = std::floor(number.real);
    if (!(below >= -0x1p63 && below < 0x1p63) || !fits(static_cast<int64_t>(below))) return {};
    number = {DType::kI64, std::trunc(number.real), static_cast<int64_t>(number.real)};
  }
  // A negative integer wraps around in an unsigned dtype.
  const bool wraps = number.kind == DType::kI64 && is_unsigned(dtype) &&
                     number.integer != INT64_MIN && fits(-number.integer);
  return wraps || number.fits(dtype) ? call.scalar(number, dtype) : Value();
}

Value converted_scalar(const Call& call, const TensorOrNumber& operand, DType dtype) {
  if (!operand.tensor) return converted_scalar(call, operand.number, dtype);
  const bool converts = operand.tensor->rank() == 0 && never_overflows(operand.dtype(), dtype);
  return converts ? cast(operand.tensor->value(), dtype) : Value();
}

}  // namespace markstep::frontend
