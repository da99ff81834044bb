#include "backends/cpu/passes/iteration.h"

#include <algorithm>

#include "ir/ops/reductions.h"

namespace markstep::cpu {

Walk::Walk(const Dims& shape, const Dims& order, const Dims& own_shape, const Dims& strides) {
  const int64_t missing_axes = shape.rank() - own_shape.rank();
  int64_t cut = 1, continuing_stride = 0;
  for (int64_t place = order.rank() - 1; place >= 0; --place) {
    const int64_t axis = order[place], own_axis = axis - missing_axes;
    if (shape[axis] == 1) continue;
    const int64_t stride = own_axis < 0 || own_shape[own_axis] == 1 ? 0 : strides[own_axis];
    if (runs.empty() || stride != continuing_stride) runs.push_back({cut, stride});
    cut *= shape[axis];
    continuing_stride = stride * shape[axis];
  }
}

int64_t Walk::stride_at(int64_t cut) const {
  for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
    if (run->cut <= cut) return run->stride * (cut / run->cut);
  }
  return 1;
}

bool Cuts::add(int64_t cut) {
  auto* above = std::ranges::lower_bound(cuts_, cut);
  if (above != cuts_.end() && *above == cut) return true;
  if (cut % above[-1] != 0 || (above != cuts_.end() && *above % cut != 0)) return false;
  cuts_.insert(above, cut);
  return true;
}

bool Cuts::add(const Cuts& other) {
  Cuts joint = *this;
  if (!std::ranges::all_of(other.cuts_, [&](int64_t cut) { return joint.add(cut); })) return false;
  *this = std::move(joint);
  return true;
}

bool Cuts::add(const Walk& walk) {
  if (walk.runs.size() <= 1) return true;
  Cuts own;
  for (const Walk::Run& run : walk.runs) own.add(run.cut);
  return add(own);
}

kernels::Sizes Cuts::shape(int64_t count) const {
  kernels::Sizes sizes;
  if (cuts_.size() == 1) sizes.push_back(1);
  for (auto cut = cuts_.rbegin(); cut != cuts_.rend(); count = *cut++)
    sizes.push_back(count / *cut);
  return sizes;
}

kernels::Sizes Cuts::strides(const Walk& walk, int64_t count) const {
  kernels::Sizes all;
  if (cuts_.size() == 1) all.push_back(walk.stride_at(count));
  for (auto cut = cuts_.rbegin(); cut != cuts_.rend(); ++cut) all.push_back(walk.stride_at(*cut));
  return all;
}

bool is_loop_node(const Graph& graph, NodeId node) {
  const Op& op = graph.op(node);
  if (!op.is(kElementwise) && !op.is(kReduction)) return false;
  const Type& result = graph.type(graph.result(node));
  if (result.numel() == 0) return false;
  if (op.is(kElementwise)) return is_arithmetic(result.dtype);
  return result.dtype == DType::kF32 && (op.as<Sum>() != nullptr || op.as<Moments>() != nullptr);
}

Iteration::Iteration(const Plan& plan, NodeId node)
    : plan_(plan),
      shape_(plan.graph
                 .type(plan.graph.op(node).is(kReduction) ? plan.graph.inputs(node)[0]
                                                          : plan.graph.result(node))
                 .shape),
      order_(plan.graph.op(node).is(kReduction)
                 ? memory_order(shape_, plan.accesses[plan.graph.inputs(node)[0]].strides)
                 : plan.graph.type(plan.graph.result(node)).layout.order(shape_.rank())) {}

Walk Iteration::walk(ValueId value) const {
  return {shape_, order_, plan_.graph.type(value).shape, plan_.accesses[value].strides};
}

bool Iteration::covers_root(ValueId value) const {
  const Access& access = plan_.accesses[value];
  return access.shifts.empty() && plan_.graph.type(access.root).numel() == count() &&
         walk(value).is_straight();
}

}  // namespace markstep::cpu
