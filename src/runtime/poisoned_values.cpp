#include "runtime/poisoned_values.h"

#include "ir/ops/sources.h"
#include "support/metrics.h"

namespace markstep {

PoisonedValues::PoisonedValues(const Graph& graph, const std::vector<BufferPtr>& inputs)
    : graph_(graph), readers_(graph.value_count()), causes_(graph.value_count()) {
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    for (const ValueId value : graph.inputs(node)) readers_[value].push_back(node);
  }
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    const auto* input = graph.op(node).as<Input>();
    if (input != nullptr && inputs[input->index]->failure)
      poison(graph.result(node), inputs[input->index]->failure);
  }
}

void PoisonedValues::poison(ValueId value, const FailurePtr& failure) {
  static Counter& visits = counter("PoisonedValueVisits");
  std::vector<ValueId> reached{value};
  while (!reached.empty()) {
    const ValueId next = reached.back();
    reached.pop_back();
    visits.add();
    if (causes_[next]) continue;
    causes_[next] = failure;
    for (const NodeId reader : readers_[next]) {
      // A node's results are poisoned together, so its first stands for them all.
      if (causes_[graph_.result(reader)]) continue;
      for (const ValueId result : graph_.results(reader)) reached.push_back(result);
    }
  }
}

}  // namespace markstep
