#pragma once

#include <vector>

#include "ir/graph.h"

namespace markstep {

// The part of a graph that some values and nodes depend on, themselves included.
class Ancestors {
 public:
  explicit Ancestors(const Graph& graph)
      : graph_(graph),
        has_node_(graph.node_count()),
        has_value_(graph.value_count()),
        is_given_(graph.value_count()) {}

  // The value comes from elsewhere, so what computes it is not needed. Call this before `add_*`.
  void stop_at(ValueId value) { is_given_[value] = true; }

  void add_value(ValueId value) {
    visit(value);
    visit_inputs();
  }
  void add_node(NodeId node) {
    reach(node);
    visit_inputs();
  }
  // An op that may raise runs even if its result is dropped, as in eager.
  void add_fallible_nodes(NodeId first = 0) {
    for (NodeId node = first; node < graph_.node_count(); ++node) {
      if (graph_.op(node).is(kFallible)) add_node(node);
    }
  }

  bool has_node(NodeId node) const { return has_node_[node]; }
  // Whether the value was added, or is an input of one of the nodes.
  bool has_value(ValueId value) const { return has_value_[value]; }

 private:
  void visit(ValueId value) {
    has_value_[value] = true;
    if (!is_given_[value]) reach(graph_.producer(value));
  }
  void reach(NodeId node) {
    if (has_node_[node]) return;
    has_node_[node] = true;
    unvisited_.push_back(node);
  }
  void visit_inputs() {
    while (!unvisited_.empty()) {
      const NodeId node = unvisited_.back();
      unvisited_.pop_back();
      for (const ValueId input : graph_.inputs(node)) visit(input);
    }
  }

  const Graph& graph_;
  std::vector<bool> has_node_, has_value_, is_given_;
  std::vector<NodeId> unvisited_;
};

// Adds a node to another graph. `mapping` has the other graph's value for each of the node's
// inputs, and gains those for its results.
inline void copy_node(const Graph& from, NodeId node, Graph& to, std::vector<ValueId>& mapping) {
  c10::SmallVector<ValueId, 4> inputs;
  for (const ValueId input : from.inputs(node)) inputs.push_back(mapping[input]);
  ValueId next = to.add_like(from, node, inputs);
  for (const ValueId result : from.results(node)) mapping[result] = next++;
}

}  // namespace markstep
