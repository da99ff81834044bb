#include "ir/ops/gather.h"

#include "backends/pjrt/hlo/selection.h"
#include "backends/pjrt/lowering.h"

namespace markstep::pjrt {
namespace {

Hlo lower_gather(const Gather& op, const Site& site) {
  const Hlo& table = site.in[0];
  return WindowedSelection(table.shape, op.axes, Hlos(site.in.begin() + 1, site.in.end()))
      .gather(table);
}

// The binary op that merges an update. Booleans are held as the bytes 0 and 1.
std::string_view merging_op(Scatter::Mode mode, DType dtype) {
  if (mode == Scatter::kAdd && dtype != DType::kBool) return "add";
  if (mode == Scatter::kMultiply) return "multiply";
  return mode == Scatter::kMin ? "minimum" : "maximum";
}

Hlo lower_scatter(const Scatter& op, const Site& site) {
  const Hlo &table = site.in[0], &updates = site.in.back();
  WindowedSelection selection(table.shape, op.axes, Hlos(site.in.begin() + 1, site.in.end() - 1));
  if (op.mode == Scatter::kSet && selection.differs_between_positions(updates))
    selection.drop_overwritten_positions();
  return selection.scatter(table, updates, [&](const Hlos& pair) {
    if (op.mode == Scatter::kSet) return keep_update(pair);
    return Hlos{binary(merging_op(op.mode, site.input_dtype), pair[0], pair[1])};
  });
}

Support scatter_support(const Scatter& op, InputTypes in) {
  if (in[0].dtype == DType::kC32 && op.mode != Scatter::kSet) return Support::kWidened;
  return op.rounds_once ? widened_if_16_bit(in) : Support::kNative;
}

}  // namespace

const Family kGatherFamily([](Lowerings& all) {
  all.add(lower_gather);
  all.add(lower_scatter, scatter_support);
});

}  // namespace markstep::pjrt
