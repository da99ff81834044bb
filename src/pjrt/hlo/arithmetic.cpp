#include "pjrt/hlo/arithmetic.h"

#include "graph/ops/views.h"
#include "pjrt/hlo/shapes.h"

namespace markstep::pjrt {
namespace {

// Both as values of one shape, to which `shape` broadcasts too.
Hlos matched(const Operand& a, const Operand& b, Dims shape = {}) {
  const Hlo& model = a.value ? a.value : b.value;
  MS_INVARIANT(model, "no operand has a dtype");
  Hlos both;
  for (const Operand* each : {&a, &b}) {
    both.push_back(each->value ? each->value : model.builder->constant(model.dtype, each->number));
    MS_INVARIANT(both.back().dtype == model.dtype && broadcast_into(shape, both.back().shape),
                 "{} does not go with {}", both.back().type(), model.type());
  }
  for (Hlo& each : both) each = broadcast(each, shape);
  return both;
}

}  // namespace

Hlo unary(std::string_view name, const Hlo& x) { return x.builder->op(name, {x}, x.type()); }

Hlo binary(std::string_view name, const Operand& a, const Operand& b) {
  const Hlos both = matched(a, b);
  return both[0].builder->op(name, both, both[0].type());
}

Hlo compare(std::string_view direction, const Operand& a, const Operand& b) {
  const Hlos both = matched(a, b);
  return both[0].builder->op(
      "compare", both, {DType::kBool, both[0].shape},
      text("comparison_direction = #stablehlo<comparison_direction {}>", direction));
}

Hlo select(const Hlo& condition, const Operand& a, const Operand& b) {
  const Hlos both = matched(a, b, condition.shape);
  return condition.builder->op("select", {broadcast(condition, both[0].shape), both[0], both[1]},
                               both[0].type());
}

Hlo convert(const Hlo& x, DType dtype) {
  return x.dtype == dtype ? x : x.builder->op("convert", {x}, {dtype, x.shape});
}

}  // namespace markstep::pjrt
