#pragma once

#include <vector>

#include "ir/graph.h"

namespace markstep {

// Builds a new graph from an old one, node by node.
class Rewriter {
 public:
  using Ids = c10::SmallVector<ValueId, 4>;

  explicit Rewriter(const Graph& old) : old_(old), mapping_(old.value_count(), kNoValue) {
    graph_.reserve_like(old);
  }

  Graph& graph() { return graph_; }
  ValueId mapped(ValueId old_value) const { return mapping_[old_value]; }
  void map(ValueId old_value, ValueId value) { mapping_[old_value] = value; }

  // Begins the work on a node: what is added from now on stands for it.
  Ids inputs(NodeId old_node) {
    graph_.set_origin(old_.origin(old_node));
    Ids ids;
    for (const ValueId input : old_.inputs(old_node)) ids.push_back(mapped(input));
    return ids;
  }

  // Adds the old node on these inputs, and returns its first result.
  ValueId copy(NodeId old_node, const Ids& inputs) {
    graph_.set_origin(old_.origin(old_node));
    const ValueId first = graph_.add_like(old_, old_node, inputs);
    ValueId next = first;
    for (const ValueId result : old_.results(old_node)) map(result, next++);
    return first;
  }

  Graph finish() {
    for (const Output& output : old_.outputs()) {
      graph_.add_output({mapped(output.value), output.replaces});
    }
    return std::move(graph_);
  }

 private:
  const Graph& old_;
  Graph graph_;
  std::vector<ValueId> mapping_;
};

// Keeps only the fallible nodes, and what they or the outputs need.
Graph without_dead_nodes(Graph graph);

}  // namespace markstep
