// The inverse functions are built from square roots, as W. Kahan proposed, so that the sign of a
// zero chooses the side of each branch cut.
#include <cmath>
#include <numbers>

#include "ir/functions/decompositions.h"

namespace markstep {
namespace {

// A complex number as two real values.
struct Parts {
  Value x, y;

  Value joined() const { return make_complex(x, y); }
  // Mirroring a function's argument and result in the diagonal turns sinh into sin, and so on.
  Parts mirrored() const { return {y, x}; }
};

Parts parts_of(Value z) { return {real(z), imag(z)}; }

Parts complex_sqrt(Parts z) {
  const Value larger = sqrt(abs(z.x) * 0.5 + hypot(z.x, z.y) * 0.5);
  const Value smaller = where(equal(larger, 0), 0, abs(z.y) / larger * 0.5), is_left = z.x < 0;
  // An infinite imaginary part makes both parts infinite.
  const Value is_tall = equal(abs(z.y), INFINITY);
  const auto part = [&](Value left, Value right) {
    return where(is_tall, INFINITY, where(is_left, left, right));
  };
  return {part(smaller, larger), copysign(part(larger, smaller), z.y)};
}

// The roots of 1 - z and of 1 + z.
std::pair<Parts, Parts> roots_about_one(Parts z) {
  return {complex_sqrt({1 - z.x, -z.y}), complex_sqrt({1 + z.x, z.y})};
}

Parts complex_asin(Parts z) {
  const auto [below, above] = roots_about_one(z);
  return {atan2(z.x, below.x * above.x - below.y * above.y),
          asinh(below.x * above.y - below.y * above.x)};
}

Parts complex_acos(Parts z) {
  const auto [below, above] = roots_about_one(z);
  return {atan2(below.x, above.x) * 2, asinh(above.x * below.y - above.y * below.x)};
}

Parts complex_acosh(Parts z) {
  const Parts angle = complex_acos(z);
  return {abs(angle.y), copysign(angle.x, z.y)};
}

Parts complex_atanh(Parts z) {
  const Value size = abs(z.x), y2 = square(z.y), gap = 1 - size;
  return {copysign(log1p(size / mul_add(gap, gap, y2) * 4) * 0.25, z.x),
          atan2(z.y * 2, gap * (1 + size) - y2) * 0.5};
}

// A product in which a zero wins over an infinity, so that a real argument has a real result.
Value times_sine(Value factor, Value angle) {
  return where(equal(angle, 0), angle, sin(angle) * factor);
}

Value in_base(Value natural_logarithm, double log_of_base) {
  const auto [x, y] = parts_of(natural_logarithm);
  return make_complex(x / log_of_base, y / log_of_base);
}

}  // namespace

Value decompose_complex(Function function, Value z) {
  const Parts parts = parts_of(z);
  const auto [x, y] = parts;
  using enum Function;
  using std::numbers::ln10, std::numbers::ln2;
  switch (function) {
      // clang-format off
    case kSqrt: return complex_sqrt(parts).joined();
    case kExp2: return exp(make_complex(x * ln2, y * ln2));
    case kLog2: return in_base(log(z), ln2);
    case kLog10: return in_base(log(z), ln10);
    case kSigmoid: return 1 / (1 + exp(-z));
    case kSin: return make_complex(times_sine(cosh(y), x), sinh(y) * cos(x));
    case kTan: return parts_of(tanh(parts.mirrored().joined())).mirrored().joined();
    case kAsin: return complex_asin(parts).joined();
    case kAcos: return complex_acos(parts).joined();
    case kAtan: return complex_atanh(parts.mirrored()).mirrored().joined();
    case kSinh: return make_complex(sinh(x) * cos(y), times_sine(cosh(x), y));
    case kCosh: return make_complex(cosh(x) * cos(y), times_sine(sinh(x), y));
    case kAsinh: return complex_asin(parts.mirrored()).mirrored().joined();
    case kAcosh: return complex_acosh(parts).joined();
    case kAtanh: return complex_atanh(parts).joined();
    default: return {};
      // clang-format on
  }
}

}  // namespace markstep
