#include "backends/pjrt/run/host_nodes.h"

#include <cstring>

#include "runtime/aten_node.h"
#include "runtime/collective_nodes.h"
#include "runtime/host.h"

namespace markstep::pjrt {

bool runs_on_host(const Op& op) {
  return as_aten_node(op) != nullptr || op.as<StartTransfer>() != nullptr ||
         op.as<AwaitTransfers>() != nullptr || op.as<Received>() != nullptr;
}

void run_host_node(const Graph& graph, NodeId node, std::byte* const* addresses, int threads) {
  const Op& op = graph.op(node);
  std::vector<Type> types;
  for (const ValueId input : graph.inputs(node)) types.push_back(graph.type(input));
  if (const auto* call = as_aten_node(op)) {
    set_host_threads(threads);
    call->run(types.size(), addresses);
  } else if (const auto* received = op.as<Received>()) {
    std::memcpy(addresses[types.size()], received->data(addresses), received->type.bytes());
  } else if (op.as<StartTransfer>() != nullptr) {
    StartTransfer::run(std::span(types).subspan(StartTransfer::kFirstTensor), addresses);
  } else {
    AwaitTransfers::run(types.size(), addresses);
  }
}

}  // namespace markstep::pjrt
