#pragma once

#include <string>

#include "ir/graph.h"

namespace markstep {

// %2: f32[4,3] = permute(%1) [1,0]
std::string print_node(const Graph& graph, NodeId node);
// return %2, %5 over input 0
std::string print_outputs(const Graph& graph);
// A line for each node, then the outputs.
std::string to_string(const Graph& graph);

}  // namespace markstep
