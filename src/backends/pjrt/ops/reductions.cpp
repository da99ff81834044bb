#include "ir/ops/reductions.h"

#include <limits>

#include "backends/pjrt/lowering.h"

namespace markstep::pjrt {
namespace {

Hlo lower_reduce(const Reduce& op, const Site& site) {
  if (op.kind == Reduce::Kind::kProduct) return reduce(site.in[0], op.axes, "multiply", 1);
  const bool is_max = op.kind == Reduce::Kind::kMax;
  if (site.input_dtype == DType::kBool)
    return as_flags(
        reduce(as_predicate(site.in[0]), op.axes, is_max ? "or" : "and", is_max ? 0 : 1));
  return is_max ? largest(site.in[0], op.axes)
                : reduce(site.in[0], op.axes, "minimum", std::numeric_limits<double>::infinity());
}

Hlos lower_softmax_totals(const SoftmaxTotals& /*op*/, const Site& site) {
  const Hlo& x = site.in[0];
  const Dims last{x.rank() - 1};
  const Hlo most = largest(x, last);
  return {most, sum(exp(x - most), last)};
}

}  // namespace

// StableHLO accumulates in the dtype of the elements, so sums and products are widened.
const Family kReductionsFamily([](Lowerings& all) {
  all.add(
      +[](const Sum& op, const Site& site) { return sum(site.in[0], op.axes); },
      [](const Sum& /*op*/, InputTypes inputs) { return widened_if_16_bit(inputs); });
  all.add(lower_reduce, [](const Reduce& op, InputTypes inputs) {
    return op.kind == Reduce::Kind::kProduct ? widened_if_16_bit(inputs) : Support::kNative;
  });
  all.add(lower_softmax_totals);
});

}  // namespace markstep::pjrt
