#include "passes/rule.h"

#include "ir/rewriter.h"

namespace markstep {
namespace {

Value rewrite_once(Value value, std::span<const Rule> rules) {
  for (const Rule& rule : rules) {
    const Value result = rule.apply(value);
    if (!result) continue;
    MS_INVARIANT(result.dtype() == value.dtype() && result.shape() == value.shape(),
                 "the rule {} turned {} into {}", rule.name, value.type(), result.type());
    return result;
  }
  return kKeep;
}

}  // namespace

Graph apply_rules(const Graph& graph, std::span<const Rule> rules) {
  Rewriter rewriter(graph);
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    Value value(rewriter.graph(), rewriter.copy(node, rewriter.inputs(node)));
    if (graph.op(node).is(kSource)) continue;
    while (const Value better = rewrite_once(value, rules)) value = better;
    rewriter.map(graph.result(node), value.id());
  }
  return without_dead_nodes(rewriter.finish());
}

}  // namespace markstep
