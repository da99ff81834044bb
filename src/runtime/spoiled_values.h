#pragma once

#include <vector>

#include "ir/graph.h"
#include "runtime/buffer.h"

namespace markstep {

// The values of a graph that failures have spoiled. Each value is visited once, however many fail.
class SpoiledValues {
 public:
  // It starts with those that depend on spoiled inputs.
  SpoiledValues(const Graph& graph, const std::vector<BufferPtr>& inputs);

  // Spoils a value and all that depends on it, unless another failure has done so.
  void spoil(ValueId value, const FailurePtr& failure);
  // Null for a sound value.
  const FailurePtr& cause(ValueId value) const { return causes_[value]; }

 private:
  const Graph& graph_;
  std::vector<c10::SmallVector<NodeId, 2>> readers_;
  std::vector<FailurePtr> causes_;
};

}  // namespace markstep
