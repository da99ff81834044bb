#include "runtime/subgraph.h"

#include <algorithm>

#include "runtime/ancestors.h"

namespace markstep {

std::optional<Subgraph> Subgraph::extract(Trace& trace, std::span<const ValueId> parameters,
                                          std::span<const ValueId> results,
                                          std::span<const uint64_t> keys) {
  const Graph& graph = trace.graph();
  Subgraph made;
  made.key_count_ = keys.size();
  std::vector<ValueId> mapping(graph.value_count(), kNoValue);
  for (int32_t index = 0; const ValueId parameter : parameters)
    mapping[parameter] = made.graph_.add(Input{index++, graph.type(parameter)}, {});

  Ancestors needed(graph);
  for (const ValueId parameter : parameters) needed.stop_at(parameter);
  for (const ValueId result : results) needed.add_value(result);
  if (!parameters.empty()) needed.add_fallible_nodes(graph.producer(parameters.back()));
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    if (!needed.has_node(node)) continue;
    if (graph.op(node).as<Input>() != nullptr) return std::nullopt;
    copy_node(graph, node, made.graph_, mapping);
    if (const auto* scalar = graph.op(node).as<Scalar>()) {
      const Element element = trace.scalar_at(scalar->index);
      const size_t key = std::ranges::find(keys, element.as<uint64_t>()) - keys.begin();
      made.scalars_.push_back({element, key});
    }
  }
  for (const ValueId result : results) made.graph_.add_output({mapping[result]});
  return made;
}

std::vector<Value> Subgraph::replay(Trace& trace, std::span<const Value> parameters,
                                    std::span<const uint64_t> keys) const {
  std::vector<ValueId> mapping(graph_.value_count());
  std::ranges::transform(parameters, mapping.begin(), &Value::id);
  const Number* number = scalars_.data();
  for (NodeId node = parameters.size(); node < graph_.node_count(); ++node) {
    if (const auto* scalar = graph_.op(node).as<Scalar>()) {
      const Element element =
          number->key < keys.size() ? Element::of(keys[number->key]) : number->element;
      mapping[graph_.result(node)] = trace.scalar(scalar->dtype, element).id();
      ++number;
    } else {
      copy_node(graph_, node, trace.graph(), mapping);
    }
  }
  std::vector<Value> results;
  results.reserve(graph_.outputs().size());
  for (const Output& output : graph_.outputs())
    results.emplace_back(trace.graph(), mapping[output.value]);
  return results;
}

}  // namespace markstep
