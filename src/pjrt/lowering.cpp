#include "pjrt/lowering.h"

namespace markstep::pjrt {

const Lowerings& Lowerings::all() {
  static const Lowerings* const kAll = [] {
    auto* made = new Lowerings;
    for (const auto add_family :
         {add_attention, add_elementwise, add_indexing, add_movement, add_pooling, add_products,
          add_random, add_recurrence, add_reductions, add_resizing}) {
      add_family(*made);
    }
    return made;
  }();
  return *kAll;
}

Hlos Lowerings::write(const Graph& graph, NodeId node, Builder& builder, Hlos inputs) {
  const Op& op = graph.op(node);
  const auto lowering = all().table_.find(op.type());
  if (lowering == all().table_.end())
    fail(ErrorKind::kNotImplemented, text("{} has no form in StableHLO", op.name()));
  const DType input_dtype = inputs.empty() ? DType{} : graph.type(graph.inputs(node).back()).dtype;
  const Site site{builder, std::move(inputs), held_type(graph.type(graph.result(node))),
                  input_dtype};
  Hlos results = lowering->second(op, site);
  for (size_t index = 0; const ValueId value : graph.results(node)) {
    const Type made = results.at(index++).type();
    MS_INVARIANT(made == held_type(graph.type(value)), "{} was written as {}, not {}", op.name(),
                 made, graph.type(value));
  }
  return results;
}

}  // namespace markstep::pjrt
