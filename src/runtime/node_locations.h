#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "support/source_location.h"

namespace markstep {

// The source location of each node of a recorded graph. It is kept beside the graph, so that a
// different location causes no compile.
class NodeLocations {
 public:
  bool empty() const { return marks_.empty(); }

  // Sets the location of this node and of those after it.
  void mark(NodeId first, const SourceLocationPtr& place) {
    if (marks_.empty() || marks_.back().place != place) marks_.push_back({first, place});
  }

  // Null if it is not known.
  SourceLocationPtr of(NodeId node) const {
    const auto after = std::ranges::upper_bound(marks_, node, {}, &Mark::first);
    return after == marks_.begin() ? nullptr : std::prev(after)->place;
  }

 private:
  struct Mark {
    NodeId first;
    SourceLocationPtr place;
  };

  std::vector<Mark> marks_;
};

// A line for each node, with its location where that is known.
std::string to_string(const Graph& graph, const NodeLocations& locations);

}  // namespace markstep
