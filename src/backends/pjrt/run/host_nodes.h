// The nodes that StableHLO cannot express: PyTorch's own kernels, and collectives.
#pragma once

#include "ir/graph.h"

namespace markstep::pjrt {

bool runs_on_host(const Op& op);

// `addresses` has the inputs, then the results, all in row-major order.
void run_host_node(const Graph& graph, NodeId node, std::byte* const* addresses, int threads);

}  // namespace markstep::pjrt
