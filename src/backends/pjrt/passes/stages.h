// Cuts a graph where it needs the host, or is too long to compile.
//
// A stage is one program on the device, then the host's nodes whose inputs are ready by then. Each
// node joins the earliest stage that it can, which makes the fewest. Views and numbers cost
// nothing, so each stage that needs one writes it again, and none is stored for another's sake.
// An in-place update also waits for the host's earlier nodes, whose failure would have to undo it.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace markstep::pjrt {

// XLA's compile time grows faster than a chain of ops, such as a loop that never syncs records.
// Its pieces are mostly alike, and compile once.
inline constexpr size_t kLongestChain = 4096;

struct Stage {
  std::vector<NodeId> device_nodes, host_nodes;  // Each in the recorded order.
  // What the device's program is given, and what is wanted of it.
  std::vector<ValueId> imports, exports;
  // The graph's outputs that are among the exports.
  std::vector<size_t> outputs;
  // Values that no later stage reads, and that are no outputs.
  std::vector<ValueId> last_read;
};

std::vector<Stage> cut_into_stages(const Graph& graph);

}  // namespace markstep::pjrt
