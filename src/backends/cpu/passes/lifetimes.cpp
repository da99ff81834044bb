#include "backends/cpu/passes/lifetimes.h"

#include <algorithm>

namespace markstep::cpu {

Lifetimes::Lifetimes(const Graph& graph) : graph_(graph), lives_(graph.value_count()) {
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    const Op& op = graph.op(node);
    for (const ValueId result : graph.results(node))
      lives_[result] = {op.is(kView) ? root(graph.inputs(node)[0]) : result, node, op.is(kSource)};
    for (const ValueId input : graph.inputs(node)) lives_[root(input)].last_use = node;
  }
  for (const Output& output : graph.outputs()) lives_[root(output.value)].lasts = true;
}

Lifetimes::Peak Lifetimes::peak() const {
  const std::vector<int64_t> live = bytes_passing([&](ValueId value) { return last_use(value); });
  const auto highest = std::ranges::max_element(live);
  return {static_cast<NodeId>(highest - live.begin()), *highest};
}

int64_t input_bytes(const Graph& graph) {
  int64_t total = 0;
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    if (graph.op(node).is(kSource)) total += graph.type(graph.result(node)).bytes();
  }
  return total;
}

}  // namespace markstep::cpu
