#include "backends/cpu/passes/cross_entropy.h"

#include "ir/composites/losses.h"
#include "ir/composites/softmax.h"
#include "ir/ops/gather.h"
#include "ir/ops/views.h"
#include "ir/rewriter.h"

namespace markstep::cpu {
namespace {

constexpr int64_t kClassAxis = 1;

Values operands_of(Value value) {
  Graph& graph = value.graph();
  Values operands;
  for (const ValueId input : graph.inputs(graph.producer(value.id())))
    operands.emplace_back(graph, input);
  return operands;
}

bool is_log_softmax_of_classes(const Graph& graph, ValueId value) {
  const Type& type = graph.type(value);
  if (graph.op_of(value).as<LogSoftmax>() == nullptr || type.rank() <= kClassAxis) return false;
  const ValueId shift = graph.inputs(graph.producer(value))[1];
  return graph.type(shift).shape == reduced(type, {kClassAxis}).shape;
}

bool is_part_of_cross_entropy(const Graph& graph, NodeId node) {
  const auto inputs = graph.inputs(node);
  if (graph.op(node).as<NllLoss>() != nullptr) return is_log_softmax_of_classes(graph, inputs[0]);
  const auto* gradient = graph.op(node).as<SoftmaxGrad>();
  if (gradient == nullptr || !gradient->is_log || gradient->axis != kClassAxis) return false;
  // With soft or smoothed labels, only the shape tells that this is a batch of predictions.
  return graph.op_of(inputs[0]).as<NllLossGrad>() != nullptr ||
         (graph.type(inputs[1]).rank() == 2 && is_log_softmax_of_classes(graph, inputs[1]));
}

Values loss_from_logits(const NllLoss& op, const Values& in) {
  Values softmax = operands_of(in[0]);
  softmax[0] = gather(softmax[0], kClassAxis, in[1]);
  return op.decompose(in, emit(in[0].graph(), LogSoftmax{}, softmax));
}

Value gradient_from_logits(const SoftmaxGrad& op, Value grad, Value log_probabilities) {
  Graph& graph = grad.graph();
  const auto* loss = graph.op_of(grad.id()).as<NllLossGrad>();
  const Values loss_inputs = operands_of(grad);
  const Value at_targets = loss != nullptr ? loss->at_targets(loss_inputs) : Value{};
  if (is_log_softmax_of_classes(graph, log_probabilities.id())) {
    Values softmax = operands_of(log_probabilities);
    softmax[0] = emit(Rematerialize{}, {softmax[0]});
    log_probabilities = emit(graph, LogSoftmax{}, softmax);
  }
  if (loss == nullptr) return emit(op, {grad, log_probabilities});
  const Value wide_grad = loss->spread(at_targets, loss_inputs);
  return wide_grad - exp(cast(log_probabilities, at_targets.dtype())) * at_targets;
}

}  // namespace

void fuse_cross_entropy(Plan& plan) {
  const Graph& graph = plan.graph;
  NodeId first = 0;
  while (first < graph.node_count() && !is_part_of_cross_entropy(graph, first)) ++first;
  if (first == graph.node_count()) return;

  Rewriter rewriter(graph);
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    const Rewriter::Ids ids = rewriter.inputs(node);
    if (!is_part_of_cross_entropy(graph, node)) {
      rewriter.copy(node, ids);
      continue;
    }
    Values in;
    for (const ValueId id : ids) in.emplace_back(rewriter.graph(), id);
    const auto* loss = graph.op(node).as<NllLoss>();
    const Values results =
        loss != nullptr
            ? loss_from_logits(*loss, in)
            : Values{gradient_from_logits(*graph.op(node).as<SoftmaxGrad>(), in[0], in[1])};
    for (ValueId old = graph.result(node); const Value result : results) {
      rewriter.map(old, cast(result, graph.type(old).dtype).id());
      ++old;
    }
  }
  // The replaced nodes are now dead, and `simplify` drops them.
  plan.graph = rewriter.finish();
}

}  // namespace markstep::cpu
