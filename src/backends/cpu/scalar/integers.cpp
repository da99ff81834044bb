// The instructions on 64-bit integers. None may trap or be undefined, whatever its operands hold.
#include <algorithm>

#include "backends/cpu/scalar/elements.h"

namespace markstep::kernels::scalar {
namespace {

constexpr uint64_t kIntegerBits = 64;

template <class T>
T absolute_value(T x) {
  return std::cmp_less(x, 0) ? -static_cast<uint64_t>(x) : x;
}

// The CPU traps on a divisor of 0, and on the least integer divided by -1.
template <class T>
T integer_quotient(T a, T b) {
  if (std::cmp_equal(b, -1)) return -static_cast<uint64_t>(a);
  return b == 0 ? 0 : a / b;
}

template <class T>
T integer_remainder(T a, T b) {
  return b == 0 || std::cmp_equal(b, -1) ? 0 : a % b;
}

template <class T>
T integer_power(T base, T exponent) {
  if (std::cmp_less(exponent, 0)) {
    if (absolute_value(base) != 1) return 0;
    return exponent % 2 == 0 ? 1 : base;
  }
  uint64_t power = 1;
  for (uint64_t factor = base; exponent != 0; exponent /= 2, factor *= factor) {
    if (exponent % 2 != 0) power *= factor;
  }
  return power;
}

template <class T>
T shifted_right(T x, T count) {
  if (static_cast<uint64_t>(count) < kIntegerBits) return x >> count;
  return std::cmp_less(x, 0) ? -1 : 0;
}

// These give the same bits whether the integers are signed or not. Unsigned ones wrap around.
Instruction signless_instruction(Function function) {
  using enum Function;
  using U = uint64_t;
  switch (function) {
      // clang-format off
    case kNeg: return on_elements<[](U x) { return -x; }, U, U>;
    case kAdd: return on_elements<[](U a, U b) { return a + b; }, U, U, U>;
    case kSub: return on_elements<[](U a, U b) { return a - b; }, U, U, U>;
    case kMul: return on_elements<[](U a, U b) { return a * b; }, U, U, U>;
    case kAnd: return on_elements<[](U a, U b) { return a & b; }, U, U, U>;
    case kOr: return on_elements<[](U a, U b) { return a | b; }, U, U, U>;
    case kXor: return on_elements<[](U a, U b) { return a ^ b; }, U, U, U>;
    case kShiftLeft: return on_elements<[](U a, U b) { return b < kIntegerBits ? a << b : 0; }, U, U, U>;
    case kMulAdd: return on_elements<[](U a, U b, U c) { return a * b + c; }, U, U, U, U>;
    default: return nullptr;
      // clang-format on
  }
}

template <class T>
Instruction instruction_by_sign(Function function) {
  using enum Function;
  switch (function) {
      // clang-format off
    case kAbs: return on_elements<absolute_value<T>, T, T>;
    case kDiv: return on_elements<integer_quotient<T>, T, T, T>;
    case kFmod: return on_elements<integer_remainder<T>, T, T, T>;
    case kPow: return on_elements<integer_power<T>, T, T, T>;
    case kShiftRight: return on_elements<shifted_right<T>, T, T, T>;
    case kMaximum: return on_elements<[](T a, T b) { return std::max(a, b); }, T, T, T>;
    case kMinimum: return on_elements<[](T a, T b) { return std::min(a, b); }, T, T, T>;
    default: return instruction_with_booleans<T>(function);
      // clang-format on
  }
}

}  // namespace

Instruction integer_instruction(Function function, DType held) {
  if (const Instruction found = signless_instruction(function)) return found;
  return held == DType::kI64 ? instruction_by_sign<int64_t>(function)
                             : instruction_by_sign<uint64_t>(function);
}

}  // namespace markstep::kernels::scalar
