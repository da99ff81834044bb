#include "backends/pjrt/lowering.h"

namespace markstep::pjrt {

const Lowerings::Entry* Lowerings::find(const Op& op) {
  static const auto* const kAll = new Lowerings(Family::make_table());
  const auto found = kAll->table_.find(op.type());
  return found == kAll->table_.end() ? nullptr : &found->second;
}

Support Lowerings::support(const Op& op, InputTypes inputs) {
  const Entry* entry = find(op);
  return entry != nullptr ? entry->support(op, inputs) : Support::kDecomposed;
}

Hlos Lowerings::write(const Graph& graph, NodeId node, Builder& builder, Hlos inputs) {
  const Op& op = graph.op(node);
  const Entry* entry = find(op);
  if (entry == nullptr)
    fail(ErrorKind::kNotImplemented, text("{} has no form in StableHLO", op.name()));
  const DType input_dtype = inputs.empty() ? DType{} : graph.type(graph.inputs(node).back()).dtype;
  const Site site{builder, std::move(inputs), held_type(graph.type(graph.result(node))),
                  input_dtype};
  Hlos results = entry->lower(op, site);
  for (size_t index = 0; const ValueId value : graph.results(node)) {
    const Type made = results.at(index++).type();
    MS_INVARIANT(made == held_type(graph.type(value)), "{} was written as {}, not {}", op.name(),
                 made, graph.type(value));
  }
  return results;
}

}  // namespace markstep::pjrt
