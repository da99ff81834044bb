#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "cpu/iteration.h"

namespace markstep::cpu {

// A step's nodes are its prologues, each ending in its result, the one node that is no loop node,
// and its loop. Any may be absent.
struct StepParts {
  std::span<const NodeId> prologue, loop;
  std::optional<NodeId> core;

  StepParts(const Graph& graph, const Step& step) : loop(step.nodes) {
    const auto found = std::ranges::find_if_not(
        step.nodes, [&](NodeId node) { return is_loop_node(graph, node); });
    if (found == step.nodes.end()) return;
    prologue = {step.nodes.begin(), found};
    core = *found;
    loop = {found + 1, step.nodes.end()};
  }

  struct Prologue {
    size_t input;
    std::span<const NodeId> nodes;
  };

  // The last input's comes first.
  c10::SmallVector<Prologue, 2> prologues(const Plan& plan) const {
    c10::SmallVector<Prologue, 2> found;
    std::span<const NodeId> rest = prologue;
    const auto inputs = plan.graph.inputs(*core);
    for (size_t input = inputs.size(); input-- > 0;) {
      const auto last = std::ranges::find(rest, plan.graph.producer(plan.root(inputs[input])));
      if (last == rest.end()) continue;
      found.push_back({input, {rest.begin(), last + 1}});
      rest = {last + 1, rest.end()};
    }
    return found;
  }
};

}  // namespace markstep::cpu
