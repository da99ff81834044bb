#include "pjrt/export.h"

#include "pjrt/lowering.h"

namespace markstep::pjrt {

Exported export_stablehlo(const Graph& graph, std::span<const ValueId> arguments,
                          std::span<const ValueId> results,
                          const std::function<Element(int32_t)>& scalar_at) {
  Builder builder("HIGHEST");
  Hlos values(graph.value_count());
  const auto is_boolean = [&](ValueId value) { return graph.type(value).dtype == DType::kBool; };
  const auto declare = [&](ValueId value) {
    const Type& type = graph.type(value);
    values[value] = is_boolean(value) ? as_flags(builder.parameter({type.dtype, type.shape}))
                                      : builder.parameter(held_type(type));
  };
  for (const ValueId argument : arguments) declare(argument);

  std::vector<bool> is_needed(graph.node_count());
  const auto need = [&](ValueId value) {
    if (!values[value]) is_needed[graph.producer(value)] = true;
  };
  for (const ValueId result : results) need(result);
  for (NodeId node = graph.node_count(); node-- > 0;) {
    if (!is_needed[node]) continue;
    for (const ValueId input : graph.inputs(node)) need(input);
  }

  Exported exported;
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    if (!is_needed[node]) continue;
    ValueId result = graph.result(node);
    if (graph.op(node).as<Input>() != nullptr) {
      declare(exported.other_inputs.emplace_back(result));
    } else if (const auto* scalar = graph.op(node).as<Scalar>()) {
      values[result] = builder.constant(held_as(scalar->dtype), scalar_at(scalar->index));
    } else {
      Hlos inputs;
      for (const ValueId input : graph.inputs(node)) inputs.push_back(values[input]);
      for (Hlo& each : Lowerings::write(graph, node, builder, std::move(inputs)))
        values[result++] = std::move(each);
    }
  }
  Hlos returned;
  for (const ValueId result : results)
    returned.push_back(is_boolean(result) ? as_predicate(values[result]) : values[result]);
  exported.text = builder.finish(returned);
  return exported;
}

}  // namespace markstep::pjrt
