#include "ir/composites/statistics.h"

#include <cmath>

#include "ir/composites/operands.h"

namespace markstep {

Value VectorNorm::decompose(const Values& in) const {
  const Value x = OpmathInputs(in).next();
  if (order == 0) return sum(cast(not_equal(x, 0), real_dtype(x.dtype())), axes);
  if (count_along(x, axes) == 1) return abs(x);
  if (std::isinf(order)) return (order > 0 ? amax : amin)(abs(x), axes);
  if (order == 1) return sum(abs(x), axes);
  if (order == 2) return sqrt(sum(square(is_complex(x.dtype()) ? abs(x) : x), axes));
  return pow(sum(pow(abs(x), order), axes), 1 / order);
}

// A variance may overflow or underflow where its root would not, so x is first brought near 1. The
// factor is a power of two, which changes no digits.
Value StandardDeviation::decompose(const Values& in) const {
  constexpr double kLarge = 0x1p40;
  const Value x = OpmathInputs(in).next(), size = amax(abs(x), axes);
  const Value upward = where(size < 1 / kLarge, constant_like(x, kLarge * kLarge), 1);
  const Value factor = where(size > kLarge, 1 / (kLarge * kLarge), upward);
  const double count = count_along(x, axes);
  return sqrt(moments(x * factor, axes).variance * (count / (count - correction))) / factor;
}

}  // namespace markstep
