#include "backends/pjrt/run/host_nodes.h"

#include "runtime/aten_node.h"
#include "runtime/collective_nodes.h"
#include "runtime/ctc_kernel.h"
#include "runtime/host.h"

namespace markstep::pjrt {

bool runs_on_host(const Op& op) {
  return as_aten_node(op) != nullptr || CtcKernel::runs(op) ||
         op.as<StartCollective>() != nullptr || op.as<AwaitCollectives>() != nullptr ||
         op.as<CollectiveResult>() != nullptr;
}

void run_host_node(const Graph& graph, NodeId node, std::byte* const* addresses, int threads) {
  const Op& op = graph.op(node);
  std::vector<Type> types;
  for (const ValueId input : graph.inputs(node)) types.push_back(graph.type(input));
  if (const auto* call = as_aten_node(op)) {
    set_host_threads(threads);
    call->run(types.size(), addresses);
  } else if (CtcKernel::runs(op)) {
    const CtcKernel ctc(graph, node);
    for (int64_t sample = 0; sample < ctc.samples(); ++sample) ctc.run(addresses, sample);
  } else if (const auto* result = op.as<CollectiveResult>()) {
    take_collective_result(*result, graph.type(graph.result(node)).bytes(), addresses);
  } else if (op.as<StartCollective>() != nullptr) {
    start_collective(std::span(types).subspan(StartCollective::kFirstTensor), addresses);
  } else {
    await_collectives(types.size(), addresses);
  }
}

}  // namespace markstep::pjrt
