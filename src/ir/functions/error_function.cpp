// Near zero, erf is its Taylor series. Further out, erfc(x) is exp(-x²) u P(u), where
// u = 1 / (x + kPole) and P is a polynomial that interpolates the C library's erfc. Both
// polynomials are worked out at their first use, to the precision of the dtype.
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "ir/functions/decompositions.h"

namespace markstep {
namespace {

using Wide = long double;
using Coefficients = std::vector<Wide>;  // The constant term comes first.

constexpr double kSeriesEnd = 0.5, kPole = 3;

// Interpolates `function` at the Chebyshev points of [-1, 1], and drops the negligible terms.
template <class Callable>
Coefficients interpolate(Callable function, Wide negligible) {
  constexpr int kPoints = 32;
  const auto angle = [](int point) { return std::numbers::pi_v<Wide> * (point + 0.5L) / kPoints; };
  Coefficients weights(kPoints);
  for (int point = 0; point < kPoints; ++point) {
    const Wide value = function(std::cos(angle(point)));
    for (int degree = 0; degree < kPoints; ++degree)
      weights[degree] += value * std::cos(degree * angle(point)) * (degree == 0 ? 1 : 2) / kPoints;
  }
  while (std::abs(weights.back()) < negligible) weights.pop_back();

  // The Chebyshev polynomials follow T(n+1) = 2 t T(n) - T(n-1), from T(-1) = t and T(0) = 1.
  Coefficients total(weights.size()), previous(kPoints + 1), current(kPoints + 1);
  previous[1] = current[0] = 1;
  for (const Wide weight : weights) {
    for (size_t power = 0; power < total.size(); ++power) total[power] += weight * current[power];
    for (int power = 0; power <= kPoints; ++power)
      previous[power] = (power == 0 ? 0 : 2 * current[power - 1]) - previous[power];
    std::swap(previous, current);
  }
  return total;
}

struct ErfApproximation {
  // erfc is zero, in the dtype, from `end` on.
  ErfApproximation(double epsilon, double end) : end(end) {
    const Wide negligible = epsilon / 4;
    Wide term = 2 * std::numbers::inv_sqrtpi_v<Wide>;
    for (int n = 0; std::abs(term) * std::pow(kSeriesEnd, 2 * n) > negligible; ++n) {
      series.push_back(term / (2 * n + 1));
      term /= -(n + 1);
    }

    const double least = 1 / (end + kPole), most = 1 / (kSeriesEnd + kPole);
    scale = 2 / (most - least);
    shift = -1 - least * scale;
    const auto exact = [&](Wide t) {
      const Wide u = (t - shift) / scale, x = 1 / u - kPole;
      return std::erfc(x) * std::exp(x * x) / u;
    };
    tail = interpolate(exact, negligible);
  }

  double end;
  double scale = 0, shift = 0;  // The tail's variable is u * scale + shift, from -1 to 1.
  Coefficients series, tail;
};

const ErfApproximation& approximation_for(DType dtype) {
  static const ErfApproximation kSingle(std::numeric_limits<float>::epsilon(), 10.5);
  static const ErfApproximation kDouble(std::numeric_limits<double>::epsilon(), 27.5);
  return dtype == DType::kF32 ? kSingle : kDouble;
}

Value polynomial(Value x, const Coefficients& coefficients) {
  Value total = constant_like(x, static_cast<double>(coefficients.back()));
  for (auto each = coefficients.rbegin() + 1; each != coefficients.rend(); ++each)
    total = mul_add(total, x, static_cast<double>(*each));
  return total;
}

Value erf_near_zero(Value x) {
  return x * polynomial(square(x), approximation_for(x.dtype()).series);
}

// erfc(x) exp(x²), for x from `kSeriesEnd` to the approximation's end.
Value scaled_erfc(Value x) {
  const ErfApproximation& fit = approximation_for(x.dtype());
  const Value u = 1 / (x + kPole);
  return u * polynomial(mul_add(u, fit.scale, fit.shift), fit.tail);
}

}  // namespace

Value decomposed_erf(Value x) {
  const Value size = abs(x), tail = exp(-square(size)) * scaled_erfc(size);
  return where(size < kSeriesEnd, erf_near_zero(x), copysign(1 - tail, x));
}

Value decomposed_erfc(Value x) {
  const Value size = at_most(abs(x), approximation_for(x.dtype()).end);
  // The exponential would magnify the rounding of x², so x is split at a number whose square is
  // exact.
  const Value coarse = round(size * 64) * (1.0 / 64);
  const Value tail =
      exp(-square(coarse)) * (exp((coarse - size) * (coarse + size)) * scaled_erfc(size));
  return where(size < kSeriesEnd, 1 - erf_near_zero(x), where(x < 0, 2 - tail, tail));
}

}  // namespace markstep
