#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "support/place.h"

namespace markstep {

// Where each node of a recorded graph came from. It is no part of the graph, so it causes no
// compile.
class NodePlaces {
 public:
  bool empty() const { return marks_.empty(); }

  // For this node and those after it.
  void mark(NodeId first, const PlacePtr& place) {
    if (marks_.empty() || marks_.back().place != place) marks_.push_back({first, place});
  }

  // Null if it is not known.
  PlacePtr of(NodeId node) const {
    const auto after = std::ranges::upper_bound(marks_, node, {}, &Mark::first);
    return after == marks_.begin() ? nullptr : std::prev(after)->place;
  }

 private:
  struct Mark {
    NodeId first;
    PlacePtr place;
  };

  std::vector<Mark> marks_;
};

// A line for each node, with its place where that is known.
std::string to_string(const Graph& graph, const NodePlaces& places);

}  // namespace markstep
