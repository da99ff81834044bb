#include <cmath>
#include <numbers>

#include "ir/functions/decompositions.h"

namespace markstep {
namespace {

// From here on, adding 1 to x * x changes nothing, even in float64.
constexpr double kDwarfsOne = 0x1p28;

// It is exact at the powers of the base, since programs take its floor or its ceiling.
Value logarithm(Value x, double base) {
  const Value estimate = log(x) * (1 / std::log(base)), whole = round(estimate);
  return where(equal(pow(base, whole), x), whole, estimate);
}

// Half of e^x, which is finite for a little longer than e^x is.
Value half_exp(Value x) {
  const Value root = exp(x * 0.5);
  return root * 0.5 * root;
}

// Below this, e^-x matters beside e^x.
constexpr double kExpDominates = 20;

Value real_sinh(Value x) {
  const Value size = abs(x), t = expm1(size);
  return copysign(where(size < kExpDominates, (t + t / (t + 1)) * 0.5, half_exp(size)), x);
}

Value real_cosh(Value x) {
  const Value size = abs(x), t = exp(size);
  return where(size < kExpDominates, (t + 1 / t) * 0.5, half_exp(size));
}

Value real_asinh(Value x) {
  const Value size = abs(x), x2 = square(x);
  const Value near = log1p(size + x2 / (1 + sqrt(1 + x2)));
  return copysign(where(size < kDwarfsOne, near, log(size) + std::numbers::ln2), x);
}

Value real_acosh(Value x) {
  const Value t = x - 1;
  return where(x < kDwarfsOne, log1p(mul_add(sqrt(t), sqrt(x + 1), t)), log(x) + std::numbers::ln2);
}

Value real_atanh(Value x) {
  const Value size = abs(x);
  return copysign(log1p((size + size) / (1 - size)) * 0.5, x);
}

// The cosine of an angle whose sine is x, and the other way round.
Value other_leg(Value x) { return sqrt((1 - x) * (1 + x)); }

Value real_hypot(Value a, Value b) {
  a = abs(a);
  b = abs(b);
  const Value longer = maximum(a, b), ratio = minimum(a, b) / longer;
  const Value length = where(equal(longer, 0), 0, longer * sqrt(mul_add(ratio, ratio, 1)));
  // An infinity wins even over a NaN.
  return where(either(equal(a, INFINITY), equal(b, INFINITY)), INFINITY, length);
}

// Squares the base for each bit of the exponent.
Value integer_power(Value base, Value exponent) {
  const Value lowest_factor = where(equal(exponent & 1, 0), 1, base);
  Value power = lowest_factor, factor = base, bits = exponent;
  for (int64_t bit = 1; bit < 8 * size_of(base.dtype()); ++bit) {
    factor = square(factor);
    bits = shift_right(bits, 1);
    power = power * where(equal(bits & 1, 0), 1, factor);
  }
  return where(exponent < 0, where(equal(abs(base), 1), lowest_factor, 0), power);
}

}  // namespace

Value decompose_real(Function function, const Values& in) {
  const Value x = in[0];
  using enum Function;
  switch (function) {
      // clang-format off
    case kExp2: return pow(2, x);
    case kLog2: return logarithm(x, 2);
    case kLog10: return logarithm(x, 10);
    case kErf: return decomposed_erf(x);
    case kErfc: return decomposed_erfc(x);
    case kTan: return sin(x) / cos(x);
    case kAsin: return atan2(x, other_leg(x));
    case kAcos: return atan2(other_leg(x), x);
    case kAtan: return atan2(x, 1);
    case kSinh: return real_sinh(x);
    case kCosh: return real_cosh(x);
    case kAsinh: return real_asinh(x);
    case kAcosh: return real_acosh(x);
    case kAtanh: return real_atanh(x);
    case kTrunc: return where(x < 0, ceil(x), floor(x));
    case kHypot: return real_hypot(x, in[1]);
    case kPow: return is_integer(x.dtype()) ? integer_power(x, in[1]) : Value();
    default: return {};
      // clang-format on
  }
}

}  // namespace markstep
