#include "ir/graph.h"

namespace markstep {

Types Graph::infer(const Op& op, std::span<const ValueId> inputs) const {
  c10::SmallVector<const Type*, 4> types;
  for (const ValueId input : inputs) types.push_back(&type(input));
  return op.infer(InputTypes(types));
}

ValueId Graph::add(Op op, std::span<const ValueId> inputs) {
  const Types results = infer(op, inputs);
  return add(std::move(op), inputs, results);
}

ValueId Graph::add(Op op, std::span<const ValueId> inputs, std::span<const Type> results) {
  const ValueId first = value_count();
  hash_ = hash_combine(hash_, op.hash());
  for (const ValueId input : inputs) hash_ = hash_combine(hash_, input);
  for (const Type& type : results) values_.push_back({type, node_count()});
  nodes_.push_back({std::move(op), static_cast<uint32_t>(edges_.size()),
                    static_cast<uint32_t>(inputs.size()), first,
                    static_cast<uint32_t>(results.size()), origin_.value_or(node_count())});
  edges_.insert(edges_.end(), inputs.begin(), inputs.end());
  return first;
}

ValueId Graph::add_like(const Graph& other, NodeId node, std::span<const ValueId> inputs) {
  Types types;
  for (const ValueId result : other.results(node)) types.push_back(other.type(result));
  return add(other.op(node), inputs, types);
}

void Graph::add_output(Output output) {
  hash_ = hash_combine(hash_combine(hash_, output.value), output.replaces);
  outputs_.push_back(output);
}

void Graph::clear() {
  nodes_.clear();
  edges_.clear();
  values_.clear();
  outputs_.clear();
  hash_ = 0;
}

// Types follow from ops and edges, so they need no comparing.
bool Graph::operator==(const Graph& other) const {
  return hash_ == other.hash_ && edges_ == other.edges_ && outputs_ == other.outputs_ &&
         nodes_ == other.nodes_;
}

std::vector<uint32_t> use_counts(const Graph& graph) {
  std::vector<uint32_t> counts(graph.value_count());
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    for (const ValueId input : graph.inputs(node)) ++counts[input];
  }
  for (const Output& output : graph.outputs()) ++counts[output.value];
  return counts;
}

Value emit(Graph& graph, Op op, std::span<const Value> inputs) {
  c10::SmallVector<ValueId, 4> ids;
  for (const Value input : inputs) ids.push_back(input.id());
  return {graph, graph.add(std::move(op), ids)};
}

Values emit_all(Op op, std::span<const Value> inputs) {
  Graph& graph = inputs.front().graph();
  Values results;
  for (const ValueId result :
       graph.results(graph.producer(emit(graph, std::move(op), inputs).id())))
    results.emplace_back(graph, result);
  return results;
}

}  // namespace markstep
