#include "backends/cpu/passes/pair.h"

#include "backends/cpu/emit/convolution_spec.h"
#include "ir/rewriter.h"

namespace markstep::cpu {
namespace {

bool has_one_sweep(const ConvolutionParams& how, const Type& gradient, const Type& filter,
                   const Type& image, const Target& target) {
  return chosen_kernels().sweeps_both_grads(convolution_spec(
      kernels::Direction::kBothGrads, how, image, gradient, filter.strides(), target));
}

// Whether this node is a filter's gradient, and the next the image's.
bool starts_pair(const Plan& plan, NodeId node) {
  const Graph& graph = plan.graph;
  const auto* to_filter = graph.op(node).as<ConvolutionFilterGrad>();
  if (to_filter == nullptr || node + 1 == graph.node_count()) return false;
  const auto* to_image = graph.op(node + 1).as<ConvolutionInputGrad>();
  const auto first = graph.inputs(node), second = graph.inputs(node + 1);
  return to_image != nullptr && to_image->how == to_filter->how && first[0] == second[0] &&
         second[1] != graph.result(node) && to_image->image == graph.type(first[1]).shape &&
         has_one_sweep(to_image->how, graph.type(first[0]), graph.type(second[1]),
                       graph.type(first[1]), plan.target);
}

}  // namespace

void pair_gradients(Plan& plan) {
  const Graph& graph = plan.graph;
  NodeId first = 0;
  while (first < graph.node_count() && !starts_pair(plan, first)) ++first;
  if (first == graph.node_count()) return;

  Rewriter rewriter(graph);
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    if (!starts_pair(plan, node)) {
      rewriter.copy(node, rewriter.inputs(node));
      continue;
    }
    Rewriter::Ids inputs = rewriter.inputs(node + 1);
    inputs.push_back(rewriter.mapped(graph.inputs(node)[1]));
    const ValueId both = rewriter.graph().add(
        ConvolutionGrads{graph.op(node).as<ConvolutionFilterGrad>()->how}, inputs);
    rewriter.map(graph.result(node), both + 1);
    rewriter.map(graph.result(++node), both);
  }
  plan.graph = rewriter.finish();
}

}  // namespace markstep::cpu
