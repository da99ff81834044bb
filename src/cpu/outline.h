// A recorded graph without its sizes.
//
// Each size is replaced by the order in which it first appears, so two graphs with one outline have
// equal shapes in the same places. That is all that a rewrite may rely on to be right; whether it
// pays depends on the scale too, which must be within a factor of four.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace markstep::cpu {

class Outline {
 public:
  explicit Outline(const Graph& recorded);

  bool operator==(const Outline& other) const;

  // What the rewrites made of this graph, at the sizes of another that has the same outline.
  std::optional<Graph> resized(const Graph& rewritten, const Outline& other) const;

 private:
  std::optional<Op> resized(const Op& op, NodeId origin, const Outline& other) const;

  std::vector<Op> ops_;
  std::vector<uint64_t> words_;
  std::vector<int64_t> sizes_ = {0, 1};
};

}  // namespace markstep::cpu
