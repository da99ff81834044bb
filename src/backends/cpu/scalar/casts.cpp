// The instructions that convert between dtypes.

#include <c10/util/TypeCast.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/kernels/api/float_to_integer.h"
#include "backends/cpu/scalar/elements.h"
#include "support/error.h"

namespace markstep::kernels::scalar {
namespace {

// Arm's scalar instruction gives the nearest 32-bit integer for a number out of range, and 0 for
// NaN. The compiler's vector code would not, so an element's result would depend on its position.
template <class To>
To saturated_to_32_bits(double number) {
  using Limits = std::numeric_limits<std::conditional_t<std::is_signed_v<To>, int32_t, uint32_t>>;
  if (std::isnan(number)) return 0;
  return static_cast<To>(
      static_cast<int64_t>(std::clamp<double>(number, Limits::min(), Limits::max())));
}

// Converts as PyTorch does.
template <class From, class To>
To converted(From x) {
  if constexpr (kFloatToIntegerSaturates && !std::is_integral_v<From> && std::is_integral_v<To> &&
                sizeof(To) <= 4 && !std::is_same_v<To, bool> && !std::is_same_v<To, uint8_t>) {
    return saturated_to_32_bits<To>(c10::convert<double>(x));
  }
  if constexpr (!kFloatToIntegerSaturates && !std::is_integral_v<From> && std::is_unsigned_v<To> &&
                sizeof(To) >= 4) {
    const auto number = c10::convert<double>(x);
    if (sizeof(To) == 4 || number < 0) return static_cast<To>(c10::convert<int64_t>(number));
  }
  return c10::convert<To>(x);
}

// The result is then widened to the type that a register holds.
template <class From, class To, class Held>
constexpr Instruction kConvert = on_elements<converted<From, To>, Held, From>;

template <class From>
Instruction cast_from(DType to) {
  using C64 = c10::complex<float>;
  using C128 = c10::complex<double>;
  switch (to) {
      // clang-format off
    case DType::kBool: return kConvert<From, bool, float>;
    case DType::kF16: return kConvert<From, c10::Half, float>;
    case DType::kBF16: return kConvert<From, c10::BFloat16, float>;
    case DType::kF32: return kConvert<From, float, float>;
    case DType::kF64: return kConvert<From, double, double>;
    case DType::kI8: return kConvert<From, int8_t, int64_t>;
    case DType::kI16: return kConvert<From, int16_t, int64_t>;
    case DType::kI32: return kConvert<From, int32_t, int64_t>;
    case DType::kI64: return kConvert<From, int64_t, int64_t>;
    case DType::kU8: return kConvert<From, uint8_t, int64_t>;
    case DType::kU16: return kConvert<From, uint16_t, int64_t>;
    case DType::kU32: return kConvert<From, uint32_t, int64_t>;
    case DType::kU64: return kConvert<From, uint64_t, int64_t>;
    case DType::kC32: return kConvert<From, c10::complex<c10::Half>, C64>;
    case DType::kC64: return kConvert<From, C64, C64>;
    case DType::kC128: return kConvert<From, C128, C128>;
      // clang-format on
  }
  fail_invariant(__FILE__, __LINE__, text("there is no cast to {}", to));
}

}  // namespace

Instruction cast_instruction(DType from, DType to) {
  switch (held_dtype(from)) {
      // clang-format off
    case DType::kF32: return cast_from<float>(to);
    case DType::kF64: return cast_from<double>(to);
    case DType::kI64: return cast_from<int64_t>(to);
    case DType::kU64: return cast_from<uint64_t>(to);
    // A copy must not round, which would change the bits of a NaN.
    case DType::kC64: return cast_from<c10::complex<float>>(to == from ? DType::kC64 : to);
    case DType::kC128: return cast_from<c10::complex<double>>(to);
    default: fail_invariant(__FILE__, __LINE__, text("there is no cast from {}", from));
      // clang-format on
  }
}

}  // namespace markstep::kernels::scalar
