// Small questions that several passes ask of a graph.
#pragma once

#include "ir/graph.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/views.h"

namespace markstep {

template <class... Ops>
bool is_any_of(const Op& op) {
  return (... || (op.as<Ops>() != nullptr));
}

template <class... Ops>
bool has_any_of(const Graph& graph) {
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    if (is_any_of<Ops...>(graph.op(node))) return true;
  }
  return false;
}

inline std::span<const ValueId> operands_of(const Graph& graph, ValueId value) {
  return graph.inputs(graph.producer(value));
}

inline bool applies(const Graph& graph, ValueId value, Function function) {
  const auto* apply = graph.op_of(value).as<Apply>();
  return apply != nullptr && apply->function == function;
}

// Goes back through any number of these ops, each to its first input.
template <class... Ops>
ValueId before(const Graph& graph, ValueId value) {
  while (is_any_of<Ops...>(graph.op_of(value))) value = operands_of(graph, value)[0];
  return value;
}

inline ValueId before_views(const Graph& graph, ValueId value) {
  return before<Reshape, Permute, Slice, Broadcast>(graph, value);
}

// Of a `Slice` or its update.
inline std::span<const ValueId> slice_starts(const Graph& graph, NodeId node) {
  const auto after_x = graph.inputs(node).subspan(1);
  return graph.op(node).is(kView) ? after_x : after_x.first(after_x.size() - 1);
}

inline bool is_zeros(const Graph& graph, ValueId value) {
  const auto* filler = graph.op_of(before_views(graph, value)).as<Constant>();
  return filler != nullptr && filler->value == 0;
}

inline int64_t elements_after(const Dims& shape, int64_t axis) {
  return product(std::span(shape).subspan(axis + 1));
}

// Given views of a cast, the same views of the cast's input.
inline Value without_cast(Value value) {
  Graph& graph = value.graph();
  c10::SmallVector<NodeId, 4> views;
  ValueId id = value.id();
  for (; graph.op_of(id).is(kView); id = operands_of(graph, id)[0])
    views.push_back(graph.producer(id));
  id = operands_of(graph, id)[0];
  for (; !views.empty(); views.pop_back()) {
    const auto old_inputs = graph.inputs(views.back());
    c10::SmallVector<ValueId, 4> inputs(old_inputs.begin(), old_inputs.end());
    inputs[0] = id;
    id = graph.add(graph.op(views.back()), inputs);
  }
  return {graph, id};
}

// Whether a value is views of a float32 input that was cast, as autocast casts a weight.
inline bool is_cast_weight(const Graph& graph, ValueId value) {
  const ValueId cast = before_views(graph, value);
  if (graph.op_of(cast).as<Cast>() == nullptr || !is_16_bit_float(graph.type(cast).dtype))
    return false;
  const ValueId source = before_views(graph, operands_of(graph, cast)[0]);
  return graph.op_of(source).is(kSource) && graph.type(source).dtype == DType::kF32;
}

}  // namespace markstep
