#include "cpu/grouping.h"

#include "cpu/fuse.h"
#include "cpu/implementation.h"
#include "cpu/step_parts.h"

namespace markstep::cpu {
namespace {

HookWidths hooks_of(const Plan& plan, NodeId node) {
  const Op& op = plan.graph.op(node);
  const auto& hooks = Implementations::of(op).hooks;
  return hooks ? hooks(op, {plan, node}) : HookWidths{};
}

// With the hooks that each product offers, lest a plan made without them be kept.
std::vector<uint64_t> structure_of(const Plan& plan) {
  const Graph& graph = plan.graph;
  std::vector<uint64_t> words;
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    const bool is_loop = is_loop_node(graph, node);
    const HookWidths hooks =
        is_loop || !is_computed(graph.op(node)) ? HookWidths{} : hooks_of(plan, node);
    const auto inputs = graph.inputs(node);
    words.push_back(reinterpret_cast<uintptr_t>(graph.op(node).type().name()));
    words.push_back(inputs.size() << 3 | uint64_t{is_loop} << 2 |
                    uint64_t{hooks.epilogue != 0} << 1 | uint64_t{hooks.prologue != 0});
    words.insert(words.end(), inputs.begin(), inputs.end());
  }
  for (const Output& output : graph.outputs()) words.push_back(output.value);
  return words;
}

// Whether these nodes of a step are one loop, over a matrix of this width if it is a hook.
bool is_one_loop(const Plan& plan, const Step& step, std::span<const NodeId> nodes,
                 std::optional<int64_t> width) {
  if (nodes.size() == 1 && !width) return true;
  const int64_t count = Iteration(plan, nodes[0]).count();
  Cuts cuts;
  for (const NodeId node : nodes) {
    const Iteration iteration(plan, node);
    if (iteration.count() != count || !cuts.add(iteration.walk(plan.graph.result(node))))
      return false;
    for (const ValueId input : plan.graph.inputs(node)) {
      if (plan.graph.type(input).rank() == 0 && count != 1 && plan.is_source(input)) continue;
      const bool is_inside =
          std::ranges::count(step.nodes, plan.graph.producer(plan.root(input))) != 0;
      if (is_inside ? !iteration.covers_root(input) : !cuts.add(iteration.walk(input)))
        return false;
    }
  }
  return !width || fits_width(cuts, *width);
}

bool can_run(const Plan& plan, const Step& step) {
  if (step.nodes.size() == 1) return true;
  const StepParts parts(plan.graph, step);
  if (!parts.core) return is_one_loop(plan, step, parts.loop, std::nullopt);
  const HookWidths hooks = hooks_of(plan, *parts.core);
  if (!parts.loop.empty() && !is_one_loop(plan, step, parts.loop, hooks.epilogue)) return false;
  const auto inputs = plan.graph.inputs(*parts.core);
  return std::ranges::all_of(parts.prologues(plan), [&](const StepParts::Prologue& each) {
    const ValueId operand = inputs[each.input];
    return plan.graph.type(operand).numel() == plan.graph.type(plan.root(operand)).numel() &&
           is_one_loop(plan, step, each.nodes, hooks.before(each.input));
  });
}

}  // namespace

Grouping::Grouping(const Plan& scheduled) : structure_(structure_of(scheduled)) {
  steps_.reserve(scheduled.steps.size());
  for (const Step& step : scheduled.steps) steps_.push_back(step.nodes);
}

bool Grouping::apply(Plan& plan) const {
  if (structure_of(plan) != structure_) return false;
  std::vector<Step> steps;
  steps.reserve(steps_.size());
  for (const std::vector<NodeId>& nodes : steps_) {
    if (!can_run(plan, steps.emplace_back(Step{nodes}))) return false;
  }
  plan.steps = std::move(steps);
  plan.is_scheduled = true;
  finish_steps(plan);
  return true;
}

}  // namespace markstep::cpu
