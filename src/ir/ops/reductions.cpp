#include "ir/ops/reductions.h"

#include "ir/ops/indexing.h"

namespace markstep {

Values ArgReduce::decompose(const Values& in) const {
  const Value x = in[0], extreme = (is_max ? amax : amin)(x, {axis});
  const int64_t length = x.shape()[axis];
  const Value indices = iota(x.graph(), x.shape(), axis);
  Value wins = equal(x, extreme);
  if (is_floating(x.dtype())) wins = either(wins, is_nan(x));
  return {extreme, amin(where(wins, indices, static_cast<double>(length - 1)), {axis})};
}

// The mean of the deviations is the rounding error of the first estimate. It corrects both results.
Values Moments::decompose(const Values& in) const {
  const Value x = cast(in[0], opmath_dtype(in[0].dtype()));
  const Value estimate = mean(x, axes), deviations = x - estimate, error = mean(deviations, axes);
  return {where(is_nan(error), estimate, estimate + error),
          at_least(mean(square(deviations), axes) - square(error), 0)};
}

}  // namespace markstep
