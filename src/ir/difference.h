// Why a graph is not one that was seen before.
#pragma once

#include <string>

#include "ir/graph.h"

namespace markstep {

// A score that is greater for graphs that are more alike.
int64_t likeness(const Graph& graph, const Graph& old);

struct Difference {
  // Stable words, for programs: "shape", "layout", "ops", "outputs" or "settings".
  std::string_view what;
  std::string details;
  NodeId node;  // The first in `graph` that shows it.
};

Difference difference(const Graph& graph, const Graph& old);

}  // namespace markstep
