#include "ir/ops/reductions.h"

#include "backends/pjrt/lowering.h"

namespace markstep::pjrt {
namespace {

// The deviations' own mean is the rounding error of the first estimate, and mends both results.
Hlos lower_moments(const Moments& op, const Site& site) {
  const Hlo& x = site.in[0];
  const auto average = [&](const Hlo& terms) {
    return sum(terms, op.axes) / product(reordered(x.shape, op.axes));
  };
  const Hlo rough = average(x), deviations = x - rough, error = average(deviations);
  return {select(is_nan(error), rough, rough + error),
          larger(average(deviations * deviations) - error * error, 0)};
}

Hlos lower_softmax_totals(const SoftmaxTotals& /*op*/, const Site& site) {
  const Hlo& x = site.in[0];
  const Dims last{x.rank() - 1};
  const Hlo most = largest(x, last);
  return {most, sum(exp(x - most), last)};
}

}  // namespace

const Family kReductionsFamily([](Lowerings& all) {
  all.add(+[](const Sum& op, const Site& site) { return sum(site.in[0], op.axes); });
  all.add(lower_moments);
  all.add(lower_softmax_totals);
});

}  // namespace markstep::pjrt
