#include "ir/graph.h"

namespace markstep {

Graph::ValueList::ValueList(const ValueList& other) {
  for (ValueId value = 0; value < other.size_; ++value)
    add(other[value].type, other[value].producer);
}

void Graph::ValueList::add(const Type& type, NodeId producer) {
  if (size_ == blocks_.size() * kBlockSize)
    blocks_.push_back(std::make_unique_for_overwrite<Block>());
  ValueInfo& added = (*this)[size_++];
  added.type = type;
  added.producer = producer;
}

c10::SmallVector<const Type*, 4> Graph::types_of(std::span<const ValueId> values) const {
  c10::SmallVector<const Type*, 4> types;
  for (const ValueId value : values) types.push_back(&type(value));
  return types;
}

Types Graph::infer(const Op& op, std::span<const ValueId> inputs) const {
  return op.infer(InputTypes(types_of(inputs)));
}

ValueId Graph::add(Op op, std::span<const ValueId> inputs) {
  const Types results = infer(op, inputs);
  return add(std::move(op), inputs, results);
}

ValueId Graph::add(Op op, std::span<const ValueId> inputs, std::span<const Type> results) {
  const ValueId first = value_count();
  for (const Type& type : results) values_.add(type, node_count());
  return add_node(std::move(op), inputs, first);
}

ValueId Graph::add_like(const Graph& other, NodeId node, std::span<const ValueId> inputs) {
  const ValueId first = value_count();
  for (const ValueId result : other.results(node)) values_.add(other.type(result), node_count());
  return add_node(other.op(node), inputs, first);
}

ValueId Graph::add_node(Op op, std::span<const ValueId> inputs, ValueId first_result) {
  nodes_.push_back({std::move(op), static_cast<uint32_t>(edges_.size()),
                    static_cast<uint32_t>(inputs.size()), first_result,
                    value_count() - first_result, origin_.value_or(node_count())});
  for (const ValueId input : inputs) edges_.push_back(input);
  add_to_hash(node_count() - 1);
  return first_result;
}

void Graph::add_to_hash(NodeId node) {
  hash_ = hash_combine(hash_, op(node).hash());
  for (const ValueId input : inputs(node)) hash_ = hash_combine(hash_, input);
}

void Graph::add_output(Output output) {
  hash_ = hash_combine(hash_combine(hash_, output.value), output.replaces);
  outputs_.push_back(output);
}

void Graph::clear() {
  nodes_.clear();
  edges_.clear();
  values_.truncate(0);
  outputs_.clear();
  hash_ = 0;
}

void Graph::reserve_like(const Graph& other) {
  nodes_.reserve(other.nodes_.size());
  edges_.reserve(other.edges_.size());
  outputs_.reserve(other.outputs_.size());
}

void Graph::shrink_to_fit() {
  nodes_.shrink_to_fit();
  edges_.shrink_to_fit();
}

// Everything moves towards the front, so nothing is overwritten before it is read.
void Graph::keep_only(const std::vector<bool>& kept) {
  std::vector<ValueId> renumbered(value_count(), kNoValue);
  NodeId nodes = 0;
  ValueId values = 0;
  uint32_t edges = 0;
  hash_ = 0;
  for (NodeId old = 0; old < node_count(); ++old) {
    if (!kept[old]) continue;
    const ValueId first_result = values;
    const uint32_t first_edge = edges;
    for (const ValueId input : inputs(old)) edges_[edges++] = renumbered[input];
    for (const ValueId result : results(old)) {
      values_[values].type = type(result);
      values_[values].producer = nodes;
      renumbered[result] = values++;
    }
    if (nodes != old) nodes_[nodes] = std::move(nodes_[old]);
    nodes_[nodes].first_edge = first_edge;
    nodes_[nodes].first_result = first_result;
    add_to_hash(nodes++);
  }
  nodes_.erase(nodes_.begin() + nodes, nodes_.end());
  edges_.resize(edges);
  values_.truncate(values);
  for (const Output& output : std::exchange(outputs_, {}))
    add_output({renumbered[output.value], output.replaces});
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
