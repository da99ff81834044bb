#include "backends/pjrt/hlo/arithmetic.h"

#include <cmath>
#include <limits>

#include "backends/pjrt/hlo/shapes.h"
#include "ir/ops/views.h"
#include "support/function.h"

namespace markstep::pjrt {
namespace {

// Both as values of one shape, to which `shape` broadcasts too.
Hlos matched(const HloOrNumber& a, const HloOrNumber& b, Dims shape = {}) {
  const Hlo& model = a.value ? a.value : b.value;
  MS_INVARIANT(model, "no operand has a dtype");
  Hlos both;
  for (const HloOrNumber* each : {&a, &b}) {
    both.push_back(each->value ? each->value : model.builder->constant(model.dtype, each->number));
    MS_INVARIANT(both.back().dtype == model.dtype && broadcast_into(shape, both.back().shape),
                 "{} does not go with {}", both.back().type(), model.type());
  }
  for (Hlo& each : both) each = broadcast(each, shape);
  return both;
}

struct FloatFormat {
  int exponent_bits, mantissa_bits;
};

FloatFormat format_of(DType dtype) {
  if (dtype == DType::kBF16) return {8, 7};
  if (dtype == DType::kF16) return {5, 10};
  return dtype == DType::kF32 ? FloatFormat{8, 23} : FloatFormat{11, 52};
}

}  // namespace

Hlo unary(std::string_view name, const Hlo& x) { return x.builder->op(name, {x}, x.type()); }

Hlo binary(std::string_view name, const HloOrNumber& a, const HloOrNumber& b) {
  const Hlos both = matched(a, b);
  return both[0].builder->op(name, both, both[0].type());
}

Hlo compare(std::string_view direction, const HloOrNumber& a, const HloOrNumber& b) {
  const Hlos both = matched(a, b);
  std::string attributes =
      text("comparison_direction = #stablehlo<comparison_direction {}>", direction);
  // Without this, XLA folds a comparison of two constants as unsigned, so that -1 < 0 is false.
  if (element_name(both[0].dtype).starts_with('i') && both[0].dtype != DType::kBool)
    attributes += ", compare_type = #stablehlo<comparison_type SIGNED>";
  return both[0].builder->op("compare", both, {DType::kBool, both[0].shape}, attributes);
}

Hlo select(const Hlo& condition, const HloOrNumber& a, const HloOrNumber& b) {
  const Hlos both = matched(a, b, condition.shape);
  return condition.builder->op("select", {broadcast(condition, both[0].shape), both[0], both[1]},
                               both[0].type());
}

Hlo rounded_product(const HloOrNumber& a, const HloOrNumber& b) {
  const Hlo result = a * b;
  return select(is_nan(result), std::numeric_limits<double>::quiet_NaN(), result);
}

Hlo convert(const Hlo& x, DType dtype) {
  return x.dtype == dtype ? x : x.builder->op("convert", {x}, {dtype, x.shape});
}

Hlo rounded_to(const Hlo& x, DType dtype) {
  const auto [exponent_bits, mantissa_bits] = format_of(dtype);
  Hlo rounded = x.builder->op(
      "reduce_precision", {x}, x.type(),
      text("exponent_bits = {} : i32, mantissa_bits = {} : i32", exponent_bits, mantissa_bits));
  // With a narrower exponent, that op turns what should become a denormal into zero.
  if (exponent_bits < format_of(x.dtype).exponent_bits) {
    const double least_normal = std::ldexp(1, 2 - (1 << (exponent_bits - 1))),
                 spacing = std::ldexp(least_normal, -mantissa_bits);
    const Hlo denormal = unary("round_nearest_even", x * (1 / spacing)) * spacing;
    rounded = select(unary("abs", x) < least_normal, denormal, rounded);
  }
  return convert(rounded, dtype);
}

Hlo make_complex(const HloOrNumber& real_part, const HloOrNumber& imaginary_part) {
  const Hlos both = matched(real_part, imaginary_part);
  return both[0].builder->op("complex", both,
                             {result_dtype(Function::kComplex, both[0].dtype), both[0].shape});
}

}  // namespace markstep::pjrt
