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
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return reduce(site.in[0], op.axes, is_max ? "maximum" : "minimum",
                is_max ? -kInfinity : kInfinity);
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
});

}  // namespace markstep::pjrt
