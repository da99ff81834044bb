#pragma once

#include <vector>

#include "ir/graph.h"
#include "runtime/buffer.h"

namespace markstep {

// The values of a graph that failures have poisoned. Each value is visited once, however many fail.
class PoisonedValues {
 public:
  // It starts with those that depend on poisoned inputs.
  PoisonedValues(const Graph& graph, const std::vector<BufferPtr>& inputs);

  // Poisons a value and all that depends on it, unless another failure has done so.
  void poison(ValueId value, const FailurePtr& failure);
  // Null unless the value is poisoned.
  const FailurePtr& cause(ValueId value) const { return causes_[value]; }

 private:
  const Graph& graph_;
  std::vector<c10::SmallVector<NodeId, 2>> readers_;
  std::vector<FailurePtr> causes_;
};

}  // namespace markstep
