#include "passes/simplify.h"

#include "ir/ops/elementwise.h"
#include "ir/ops/views.h"
#include "passes/rule.h"

namespace markstep {
namespace {

// The bits of an integer's magnitude, or of a float's significand.
int64_t digits_of(DType dtype) {
  switch (real_dtype(dtype)) {
      // clang-format off
    case DType::kBool: return 1;
    case DType::kBF16: return 8;
    case DType::kF16: return 11;
    case DType::kF32: return 24;
    case DType::kF64: return 53;
    default: return 8 * size_of(dtype) - (is_unsigned(dtype) ? 0 : 1);
      // clang-format on
  }
}

// Whether `to` holds every value of `from` exactly.
bool is_lossless(DType from, DType to) {
  if (digits_of(from) > digits_of(to) || (is_complex(from) && !is_complex(to))) return false;
  if (from == DType::kBool || is_unsigned(from)) return true;
  if (is_integer(from)) return !is_unsigned(to);
  // float16 has more digits than bfloat16, but a smaller range.
  return is_in(kOnInexact, to) && !(from == DType::kBF16 && real_dtype(to) == DType::kF16);
}

// Elementwise ops broadcast by themselves, and need not compute the same element many times.
Value broadcast_last(Value result) {
  Graph& graph = result.graph();
  if (!graph.op_of(result.id()).is(kElementwise)) return kKeep;
  Values operands;
  bool found = false;
  for (const ValueId input : graph.inputs(graph.producer(result.id()))) {
    const bool is_broadcast = graph.op_of(input).as<Broadcast>() != nullptr;
    operands.emplace_back(graph, is_broadcast ? graph.inputs(graph.producer(input))[0] : input);
    found |= is_broadcast;
  }
  return found ? broadcast(emit(graph, graph.op_of(result.id()), operands), result.shape()) : kKeep;
}

Value part_of_complex(const Apply& part, Value z) {
  if (part.function != Function::kReal && part.function != Function::kImag) return kKeep;
  Graph& graph = z.graph();
  const auto* made = graph.op_of(z.id()).as<Apply>();
  if (made == nullptr || made->function != Function::kComplex) return kKeep;
  const auto parts = graph.inputs(graph.producer(z.id()));
  return broadcast({graph, parts[part.function == Function::kReal ? 0 : 1]}, z.shape());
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
      {"part-of-complex", node<Apply>(any), part_of_complex},
      {"broadcast-last", any, broadcast_last},
  };
  return kRules;
}

}  // namespace

void simplify(Plan& plan) { plan.graph = apply_rules(plan.graph, rules()); }

}  // namespace markstep
