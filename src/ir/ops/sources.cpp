#include "ir/ops/sources.h"

#include <c10/util/TypeCast.h>

#include <cmath>

namespace markstep {
namespace {

template <class T>
Element saturated(double value) {
  using Limits = std::numeric_limits<T>;
  if (value >= static_cast<double>(Limits::max())) return Element::of(Limits::max());
  return Element::of(value > static_cast<double>(Limits::min()) ? static_cast<T>(value)
                                                                : Limits::min());
}

// A real dtype reads only the first of the two parts.
template <class T>
Element two_parts(double real, double imaginary) {
  return Element::of(std::array{c10::convert<T>(real), c10::convert<T>(imaginary)});
}

}  // namespace

Element Element::of(DType dtype, double real, double imaginary) {
  switch (real_dtype(dtype)) {
      // clang-format off
    case DType::kF32: return two_parts<float>(real, imaginary);
    case DType::kF64: return two_parts<double>(real, imaginary);
    case DType::kF16: return two_parts<c10::Half>(real, imaginary);
    case DType::kBF16: return two_parts<c10::BFloat16>(real, imaginary);
    case DType::kBool: return of(real != 0 || imaginary != 0);
    case DType::kI8: return saturated<int8_t>(real);
    case DType::kI16: return saturated<int16_t>(real);
    case DType::kI32: return saturated<int32_t>(real);
    case DType::kI64: return saturated<int64_t>(real);
    case DType::kU8: return saturated<uint8_t>(real);
    case DType::kU16: return saturated<uint16_t>(real);
    case DType::kU32: return saturated<uint32_t>(real);
    case DType::kU64: return saturated<uint64_t>(real);
    default: break;
      // clang-format on
  }
  MS_INVARIANT(real == 0 && imaginary == 0, "{} cannot be a constant of {}", real, dtype);
  return {};
}

Element Element::of_integer(DType dtype, int64_t value) {
  if (is_integer(dtype)) return of(value & (~uint64_t{0} >> (64 - 8 * size_of(dtype))));
  // PyTorch converts an integer to any narrower float by way of float32, and not of a double.
  const bool is_double = real_dtype(dtype) == DType::kF64;
  return of(dtype, is_double ? static_cast<double>(value) : static_cast<float>(value));
}

}  // namespace markstep
