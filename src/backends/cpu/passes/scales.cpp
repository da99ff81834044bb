#include "backends/cpu/passes/scales.h"

#include "ir/ops/matmul.h"
#include "ir/patterns.h"
#include "ir/rewriter.h"

namespace markstep::cpu {
namespace {

constexpr int64_t kLeastShrinkage = 8, kLeastScaledElements = 1 << 14;

bool scales_by_a_number(const Graph& graph, ValueId value) {
  const Type& type = graph.type(value);
  return type.dtype == DType::kF32 && type.numel() >= kLeastScaledElements &&
         applies(graph, value, Function::kMul) &&
         graph.type(operands_of(graph, value)[1]).rank() == 0;
}

bool shrinks(const Graph& graph, NodeId node, ValueId operand) {
  return graph.op(node).as<Matmul>() != nullptr && graph.inputs(node).size() == 2 &&
         kLeastShrinkage * graph.type(graph.result(node)).numel() <= graph.type(operand).numel();
}

// For each value, whether it is a scaled tensor that nothing reads but matmuls that shrink it.
std::vector<bool> delayable_products(const Graph& graph) {
  std::vector<bool> is_delayed(graph.value_count());
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    if (graph.op(node).is(kElementwise))
      is_delayed[graph.result(node)] = scales_by_a_number(graph, graph.result(node));
  }
  if (std::ranges::count(is_delayed, true) == 0) return is_delayed;
  const auto keep = [&](ValueId value) {
    is_delayed[before<Reshape, Permute>(graph, value)] = false;
  };
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    if (is_any_of<Reshape, Permute>(graph.op(node))) continue;
    for (const ValueId input : graph.inputs(node)) {
      if (!shrinks(graph, node, input)) keep(input);
    }
  }
  for (const Output& output : graph.outputs()) keep(output.value);
  return is_delayed;
}

}  // namespace

void delay_scales(Plan& plan) {
  const Graph& graph = plan.graph;
  const std::vector<bool> is_delayed = delayable_products(graph);
  if (std::ranges::count(is_delayed, true) == 0) return;
  Rewriter rewriter(graph);
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    const Rewriter::Ids inputs = rewriter.inputs(node);
    if (graph.op(node).is(kElementwise) && is_delayed[graph.result(node)]) {
      rewriter.map(graph.result(node), inputs[0]);
      continue;
    }
    Value result(rewriter.graph(), rewriter.copy(node, inputs));
    if (graph.op(node).as<Matmul>() == nullptr) continue;
    for (const ValueId input : graph.inputs(node)) {
      if (const ValueId scaled = before<Reshape, Permute>(graph, input); is_delayed[scaled])
        result = result * Value(rewriter.graph(), rewriter.mapped(operands_of(graph, scaled)[1]));
    }
    rewriter.map(graph.result(node), result.id());
  }
  plan.graph = rewriter.finish();
}

}  // namespace markstep::cpu
