#include <cmath>

#include "frontend/lowering/pointwise.h"

namespace markstep::frontend {
namespace {

// Only the default, an integer 1, is left out: a learning rate that passes 1.0 changes no graph.
Value plus(Value a, Value b, const Factor& alpha) {
  return alpha.number.is_exactly(1) ? a + b : mul_add(b, alpha.value, a);
}

Value minus(Value a, Value b, const Factor& alpha) {
  return alpha.number.is_exactly(1) ? a - b : mul_add(-b, alpha.value, a);
}

// The exponents that eager treats apart.
Value power(Value x, const Factor& exponent) {
  const double y = exponent.number.real;
  if (y == 1) return x;
  if (y == 2) return square(x);
  if (y == 3) return square(x) * x;
  if (y == 0.5) return sqrt(x);
  if (y == -0.5) return rsqrt(x);
  if (y == -1) return 1 / x;
  if (y == -2) return 1 / square(x);
  return pow(x, exponent.value);
}

// From the nearer end, which is exact at both.
Value lerp(Value start, Value end, Value weight) {
  const Value is_near = abs(weight) < 0.5;
  return mul_add(where(is_near, weight, weight - 1), end - start, where(is_near, start, end));
}

template <bool kInPlace>
Outcome lerp_by_number(Call& call, const Floats& start, const Floats& end, const Number& weight) {
  const bool has_plain_result = kInPlace ? start.is_writable() && start.is_apart_from(end)
                                         : start.is_contiguous() && end.is_contiguous();
  if (start.shape() != end.shape() || !has_plain_result || !weight.fits(DType::kF32))
    return kDecline;
  const auto share = static_cast<float>(weight.real);
  const bool is_near = std::abs(share) < 0.5F;
  const Value from = start.value(), to = end.value();
  const Value nearer =
      where(call.scalar({DType::kBool, is_near ? 1.0 : 0.0}, DType::kBool), from, to);
  const Value result = mul_add(call.scalar(is_near ? share : share - 1), to - from, nearer);
  return kInPlace ? give(start.write(result)) : give(contiguous(result));
}

Outcome power_of_number(Call& call, const Number& base, const Floats& exponent) {
  if (!base.fits(DType::kF32)) return kDecline;
  return give(contiguous(pow(call.scalar(base, DType::kF32), exponent.value())));
}

void add_comparisons(Lowerings& ops) {
  using enum Takes;
  add_pointwise(ops, {"eq.Tensor", "eq.Scalar"}, kAny,
                [](Value a, Value b) { return equal(a, b); });
  add_pointwise(ops, {"ne.Tensor", "ne.Scalar"}, kAny,
                [](Value a, Value b) { return not_equal(a, b); });
  add_pointwise(ops, {"lt.Tensor", "lt.Scalar"}, kAny, [](Value a, Value b) { return a < b; });
  add_pointwise(ops, {"le.Tensor", "le.Scalar"}, kAny, [](Value a, Value b) { return a <= b; });
  add_pointwise(ops, {"gt.Tensor", "gt.Scalar"}, kAny, [](Value a, Value b) { return a > b; });
  add_pointwise(ops, {"ge.Tensor", "ge.Scalar"}, kAny, [](Value a, Value b) { return a >= b; });
  add_pointwise(ops, {"isnan"}, kFloats, [](Value x) { return not_equal(x, x); });
  add_pointwise(ops, {"logical_not", "bitwise_not"}, kMasks, logical_not);
  add_pointwise(ops, {"logical_and", "bitwise_and.Tensor"}, kMasks, both);
  add_pointwise(ops, {"logical_or", "bitwise_or.Tensor"}, kMasks, either);
  add_pointwise(ops, {"where.self"}, kAny,
                [](Condition c, Value a, Value b) { return where(c.value, a, b); });
}

void add_functions(Lowerings& ops) {
  using enum Takes;
  add_pointwise(ops, {"reciprocal"}, kAnyAsFloats, [](Value x) { return 1 / x; });
  add_pointwise(ops, {"sqrt"}, kAnyAsFloats, sqrt);
  add_pointwise(ops, {"rsqrt"}, kAnyAsFloats, rsqrt);
  add_pointwise(ops, {"exp"}, kAnyAsFloats, exp);
  add_pointwise(ops, {"expm1"}, kAnyAsFloats, expm1);
  add_pointwise(ops, {"log"}, kAnyAsFloats, log);
  add_pointwise(ops, {"log1p"}, kAnyAsFloats, log1p);
  add_pointwise(ops, {"erf"}, kAnyAsFloats, erf);
  add_pointwise(ops, {"sin"}, kAnyAsFloats, sin);
  add_pointwise(ops, {"cos"}, kAnyAsFloats, cos);
  add_pointwise(ops, {"floor"}, kFloats, floor);
  add_pointwise(ops, {"pow.Tensor_Scalar"}, kFloats, power);
  ops.add("pow.Scalar", power_of_number);
}

}  // namespace

const Family kArithmeticFamily([](Lowerings& ops) {
  using enum Takes;
  add_pointwise(ops, {"add.Tensor", "add.Scalar"}, kNumbersAndMasks, plus);
  add_pointwise(ops, {"sub.Tensor", "sub.Scalar"}, kNumbers, minus);
  add_pointwise(
      ops, {"rsub.Tensor", "rsub.Scalar"}, kNumbers,
      [](Value a, Value b, const Factor& alpha) { return minus(b, a, alpha); }, Leads::kSecond);
  add_pointwise(ops, {"mul.Tensor", "mul.Scalar"}, kNumbersAndMasks,
                [](Value a, Value b) { return a * b; });
  add_pointwise(ops, {"div.Tensor", "div.Scalar"}, kAnyAsFloats,
                [](Value a, Value b) { return a / b; });
  add_pointwise(ops, {"neg"}, kNumbers, [](Value x) { return -x; });
  add_pointwise(ops, {"abs"}, kNumbers, abs);
  add_pointwise(ops, {"sign", "sgn"}, kNumbers,
                [](Value x) { return cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()); });
  add_pointwise(ops, {"maximum"}, kNumbers, [](Value a, Value b) { return maximum(a, b); });
  add_pointwise(ops, {"minimum"}, kNumbers, [](Value a, Value b) { return minimum(a, b); });
  add_pointwise(ops, {"clamp_min"}, kNumbers,
                [](Value x, const Factor& least) { return at_least(x, least.value); });
  add_pointwise(ops, {"clamp_max"}, kNumbers,
                [](Value x, const Factor& most) { return at_most(x, most.value); });
  add_pointwise(ops, {"clamp"}, kNumbers,
                [](Value x, const std::optional<Factor>& least, const std::optional<Factor>& most) {
                  if (least) x = at_least(x, least->value);
                  return most ? at_most(x, most->value) : least ? x : Value();
                });
  add_pointwise(ops, {"addcmul"}, kFloats, [](Value x, Value a, Value b, const Factor& scale) {
    return mul_add(scale.value * a, b, x);
  });
  add_pointwise(ops, {"addcdiv"}, kFloats, [](Value x, Value a, Value b, const Factor& scale) {
    return x + scale.value * a / b;
  });
  add_pointwise(ops, {"lerp.Tensor"}, kFloats, lerp);
  ops.add("lerp.Scalar", lerp_by_number<false>);
  ops.add("lerp_.Scalar", lerp_by_number<true>);
  add_comparisons(ops);
  add_functions(ops);
});

}  // namespace markstep::frontend
