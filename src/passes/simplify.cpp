#include "passes/simplify.h"

#include "ir/ops/elementwise.h"
#include "ir/ops/views.h"
#include "passes/rule.h"

namespace markstep {
namespace {

bool is_lossless(DType from, DType to) {
  return from == DType::kBool || (from == DType::kU8 && to != DType::kBool) ||
         (from == DType::kI32 && to == DType::kI64) || (from == DType::kBF16 && to == DType::kF32);
}

// Elementwise ops broadcast by themselves, and need not compute the same element many times.
Value broadcast_last(Value result) {
  Graph& graph = result.graph();
  const Op op = graph.op_of(result.id());
  if (!op.is(kElementwise)) return kKeep;
  Values operands;
  bool found = false;
  for (const ValueId input : graph.inputs(graph.producer(result.id()))) {
    const bool is_broadcast = graph.op_of(input).as<Broadcast>() != nullptr;
    operands.emplace_back(graph, is_broadcast ? graph.inputs(graph.producer(input))[0] : input);
    found |= is_broadcast;
  }
  return found ? broadcast(emit(graph, op, operands), result.shape()) : kKeep;
}

const std::vector<Rule>& rules() {
  static const std::vector<Rule> kRules = {
      {"merge-reshapes", node<Reshape>(node<Reshape>(any)),
       [](const Reshape& outer, const Reshape&, Value x) { return reshape(x, outer.shape); }},
      {"merge-permutes", node<Permute>(node<Permute>(any)),
       [](const Permute& outer, const Permute& inner, Value x) {
         return permute(x, reordered(inner.order, outer.order));
       }},
      {"merge-broadcasts", node<Broadcast>(node<Broadcast>(any)),
       [](const Broadcast& outer, const Broadcast&, Value x) { return broadcast(x, outer.shape); }},
      {"reshape-of-fill", node<Reshape>(node<Broadcast>(any)),
       [](const Reshape& outer, const Broadcast&, Value x) {
         return x.rank() == 0 ? broadcast(x, outer.shape) : kKeep;
       }},
      {"cast-round-trip", node<Cast>(node<Cast>(any)),
       [](const Cast& back, const Cast& there, Value x) {
         return back.dtype == x.dtype() && is_lossless(x.dtype(), there.dtype) ? x : kKeep;
       }},
      {"broadcast-last", any, broadcast_last},
  };
  return kRules;
}

}  // namespace

void simplify(Plan& plan) { plan.graph = apply_rules(plan.graph, rules()); }

}  // namespace markstep
