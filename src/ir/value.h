#pragma once

#include "ir/access.h"

namespace markstep {

class Graph;

// A value of a graph that is being built. Expressions on it add nodes.
class Value {
 public:
  Value() = default;
  Value(Graph& graph, ValueId id) : graph_(&graph), id_(id) {}

  explicit operator bool() const { return graph_ != nullptr; }
  Graph& graph() const { return *graph_; }
  ValueId id() const { return id_; }
  inline const Type& type() const;  // In graph.h.
  DType dtype() const { return type().dtype; }
  const Dims& shape() const { return type().shape; }
  int64_t rank() const { return type().rank(); }
  // The result that follows this one in the same node.
  Value next() const { return {*graph_, id_ + 1}; }

 private:
  Graph* graph_ = nullptr;
  ValueId id_ = kNoValue;
};

using Values = c10::SmallVector<Value, 4>;

}  // namespace markstep
