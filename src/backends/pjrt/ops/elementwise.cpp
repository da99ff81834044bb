#include "ir/ops/elementwise.h"

#include "backends/pjrt/lowering.h"

namespace markstep::pjrt {
namespace {

Hlo polynomial(const Hlo& x, std::initializer_list<double> highest_first) {
  Operand total = *highest_first.begin();
  for (const double coefficient : std::span(highest_first).subspan(1))
    total = total * x + coefficient;
  return total.value;
}

// StableHLO has none. Abramowitz and Stegun, 7.1.26, and the series where that would lose the
// relative accuracy of a small result.
Hlo error_function(const Hlo& x) {
  const Hlo size = unary("abs", x), square = x * x, t = 1 / (size * 0.3275911 + 1);
  const Hlo tail =
      t * polynomial(t, {1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592});
  const Hlo series =
      x * polynomial(square, {0.005223978, -0.026866171, 0.112837917, -0.376126389, 1.128379167});
  return select(size < 0.375, series, unary("sign", x) * (1 - tail * exp(unary("negate", square))));
}

Hlo lower_apply(const Apply& op, const Site& site) {
  Hlos in = site.in;
  // A byte of a boolean counts as true whatever bits it has.
  if (site.input_dtype == DType::kBool) {
    for (Hlo& operand : in) operand = as_flags(as_predicate(operand));
  }
  const auto one = [&](std::string_view name) { return unary(name, in[0]); };
  const auto two = [&](std::string_view name) { return binary(name, in[0], in[1]); };
  const bool is_real = is_float(site.result.dtype);
  // Of two equal floats we give the second, where StableHLO puts -0 below +0.
  const auto first_if = [&](const Hlo& wins) { return select(wins | is_nan(in[0]), in[0], in[1]); };
  const auto test = [&](std::string_view how) { return as_flags(compare(how, in[0], in[1])); };
  switch (op.function) {
      // clang-format off
    case Function::kNeg: return one("negate");
    case Function::kAbs: return site.input_dtype == DType::kBool ? in[0] : one("abs");
    case Function::kSqrt: return one("sqrt");
    case Function::kExp: return exp(in[0]);
    case Function::kExpm1: return one("exponential_minus_one");
    case Function::kLog: return one("log");
    case Function::kLog1p: return one("log_plus_one");
    case Function::kSigmoid: return sigmoid(in[0]);
    case Function::kTanh: return tanh(in[0]);
    case Function::kErf: return error_function(in[0]);
    case Function::kSin: return one("sine");
    case Function::kCos: return one("cosine");
    case Function::kFloor: return one("floor");
    case Function::kAdd: return two("add");
    case Function::kSub: return two("subtract");
    case Function::kMul: return is_real ? rounded_product(in[0], in[1]) : two("multiply");
    case Function::kDiv: return two("divide");
    case Function::kPow: return two("power");
    case Function::kMaximum: return is_real ? first_if(in[1] < in[0]) : two("maximum");
    case Function::kMinimum: return is_real ? first_if(in[0] < in[1]) : two("minimum");
    case Function::kEqual: return test("EQ");
    case Function::kNotEqual: return test("NE");
    case Function::kLess: return test("LT");
    case Function::kLessEqual: return test("LE");
    case Function::kWhere: return select(as_predicate(in[0]), in[1], in[2]);
    case Function::kMulAdd: return in[0] * in[1] + in[2];
      // clang-format on
  }
  fail_invariant(__FILE__, __LINE__, "an unknown function");
}

// StableHLO saturates, where eager gives x86's value for all that does not fit.
Hlo truncated(const Hlo& x, DType dtype) {
  const double limit = dtype == DType::kI32 ? 0x1p31 : 0x1p63;
  return select(unary("abs", x) < limit, convert(x, dtype), -limit);
}

// On the bits, since XLA drops a conversion that is later undone, and with it the rounding.
Hlo rounded_to_bf16(const Hlo& x) {
  const Hlo bits = bitcast(x, kU32), nearest_even = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return bitcast(convert(select(is_nan(x), 0x7fc0, nearest_even), kU16), DType::kBF16);
}

Hlo lower_cast(const Cast& op, const Site& site) {
  Hlo x = site.input_dtype == DType::kBool ? as_predicate(site.in[0]) : site.in[0];
  if (op.dtype == DType::kBool) return as_flags(x.dtype == DType::kBool ? x : as_predicate(x));
  if (x.dtype == DType::kBF16) x = convert(x, DType::kF32);
  if (op.dtype == DType::kBF16) return rounded_to_bf16(convert(x, DType::kF32));
  if (is_float(x.dtype) && !is_float(op.dtype)) {
    x = truncated(x, op.dtype == DType::kI32 ? DType::kI32 : DType::kI64);
  }
  return convert(x, op.dtype);
}

}  // namespace

const Family kElementwiseFamily([](Lowerings& all) {
  all.add(+[](const Constant& op, const Site& site) {
    return site.builder.constant(site.result.dtype, Element::of(op.dtype, op.value));
  });
  all.add(lower_apply);
  all.add(lower_cast);
});

}  // namespace markstep::pjrt
