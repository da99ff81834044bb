// Estimates how much memory a graph's values take, if its nodes run in order and none is fused.
#pragma once

#include <numeric>
#include <vector>

#include "ir/graph.h"

namespace markstep::cpu {

class Lifetimes {
 public:
  explicit Lifetimes(const Graph& graph);

  // The computed value that this one is a view of, or itself.
  ValueId root(ValueId value) const { return lives_[value].root; }
  NodeId last_use(ValueId root) const { return lives_[root].last_use; }
  // The bytes that a value takes in the arena. Views, inputs and outputs take none.
  int64_t bytes(ValueId value) const {
    return root(value) == value && !lives_[value].lasts ? graph_.type(value).bytes() : 0;
  }

  // For each node, the bytes of the values that were made before it and live until `end(value)`.
  std::vector<int64_t> bytes_passing(const auto& end) const {
    std::vector<int64_t> passing(graph_.node_count() + 1);
    for (ValueId value = 0; value < graph_.value_count(); ++value) {
      passing[graph_.producer(value) + 1] += bytes(value);
      passing[end(value) + 1] -= bytes(value);
    }
    std::partial_sum(passing.begin(), passing.end(), passing.begin());
    return passing;
  }

  struct Peak {
    NodeId node;
    int64_t bytes;
  };
  Peak peak() const;

 private:
  struct Life {
    ValueId root = kNoValue;
    NodeId last_use = 0;
    bool lasts = false;
  };

  const Graph& graph_;
  std::vector<Life> lives_;
};

int64_t input_bytes(const Graph& graph);

}  // namespace markstep::cpu
