// Sums, products, quotients and powers.
#include <cmath>

#include "frontend/lowering/pointwise.h"

namespace markstep::frontend {
namespace {

// Eager refuses an `alpha` of a kind that the result is not.
bool suits_as_alpha(const Number& alpha, DType dtype) {
  if (alpha.kind == DType::kBool) return dtype == DType::kBool;
  return alpha.kind == DType::kI64 || is_in(kOnInexact, dtype);
}

// Only the default, an integer 1, is left out: a learning rate that passes 1.0 changes no graph.
Value plus(Value a, Value b, const Factor& alpha) {
  if (alpha.number().is_exactly(1)) return a + b;
  if (!suits_as_alpha(alpha.number(), a.dtype())) return {};
  return a.dtype() == DType::kBool ? a + b * alpha.value() : mul_add(b, alpha.value(), a);
}

Value minus(Value a, Value b, const Factor& alpha) {
  if (alpha.number().is_exactly(1)) return a - b;
  if (!suits_as_alpha(alpha.number(), a.dtype())) return {};
  const Value scale = alpha.value();
  return mul_add(-b, scale, a);
}

Value true_divide(Value a, Value b) { return a / b; }
Value trunc_divide(Value a, Value b) { return is_integer(a.dtype()) ? a / b : trunc(a / b); }

constexpr unsigned kTrueDivision = kIntegersBecomeFloats | kKeepsSecondPrecise;
constexpr unsigned kRoundedDivision = kDividesBySecond | kKeepsSecondPrecise;

// The rounding mode decides how the operands promote.
Lowering divide_with_mode() {
  using enum Takes;
  return
      [exact = pointwise_lowering(kInexact, true_divide, kTrueDivision),
       to_zero = pointwise_lowering(kReals, trunc_divide, kRoundedDivision),
       down = pointwise_lowering(kReals, floor_divide, kRoundedDivision)](Call& call) -> Outcome {
        std::optional<std::string_view> mode;
        if (!call.get(2, mode)) return kDecline;
        if (!mode) return exact(call);
        return mode == "trunc" ? to_zero(call) : mode == "floor" ? down(call) : kDecline;
      };
}

// Eager has its own formulas for some exponents, though not in float16.
Value power(Value x, const PromotedFactor& exponent) {
  const double y = exponent.number().real;
  if (exponent.number().imaginary != 0) return pow(x, exponent.value());
  if (y == 0) return constant_like(x, 1);
  if (y == 1) return x;
  if ((y < 0 && is_integer(x.dtype())) || is_wide_unsigned(x.dtype())) return {};
  if (y == 2) return square(x);
  if (!exponent.number().fits(x.dtype())) return {};
  if (x.dtype() == DType::kF16) return pow(x, exponent.value());
  if (y == 3) return square(x) * x;
  if (y == 0.5) return sqrt(x);
  if (y == -0.5) return cast(rsqrt(in_opmath(x)), x.dtype());
  if (y == -1) return 1 / x;
  if (y == -2) return 1 / square(x);
  return pow(x, exponent.value());
}

Value power_of(Value base, Value exponent) { return pow(base, exponent); }

// It goes from the nearer end, and so is exact at both.
Value lerp(Value start, Value end, Value weight) {
  const Value is_near = abs(weight) < 0.5;
  return mul_add(where(is_near, weight, weight - 1), end - start, where(is_near, start, end));
}

// The host chooses the nearer end, but passes its choice as a scalar, so that no graph changes.
Value lerp_by_number(Value start, Value end, const Factor& weight) {
  Number share = weight.number();
  if (share.kind != DType::kC64) share.kind = DType::kF32;
  if (real_dtype(start.dtype()) == DType::kF32) share.real = static_cast<float>(share.real);
  const bool is_near = share.real * share.real + share.imaginary * share.imaginary < 0.25;
  if (!is_near) share.real -= 1;
  const Value nearer =
      where(weight.value_in(DType::kBool, {DType::kBool, is_near ? 1.0 : 0.0}), start, end);
  const Value distance = end - start;
  return mul_add(weight.value_of(share), distance, nearer);
}

void add_quotients(Lowerings& ops) {
  using enum Takes;
  add_pointwise(ops, {"div.Tensor", "div.Scalar"}, kInexact, true_divide, kTrueDivision);
  ops.add_raw("div.Tensor_mode", divide_with_mode());
  ops.add_raw("div.Scalar_mode", divide_with_mode());
  add_pointwise(ops, {"floor_divide", "floor_divide.Scalar"}, kReals, floor_divide,
                kRoundedDivision);
  add_pointwise(ops, {"remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor"}, kReals,
                remainder, kDividesBySecond);
  add_pointwise(
      ops, {"fmod.Tensor", "fmod.Scalar"}, kReals, [](Value a, Value b) { return fmod(a, b); },
      kDividesBySecond);
}

}  // namespace

const Family kArithmeticFamily([](Lowerings& ops) {
  using enum Takes;
  add_pointwise(ops, {"add.Tensor", "add.Scalar"}, kNumbers | kBooleans, plus);
  add_pointwise(ops, {"sub.Tensor", "sub.Scalar"}, kNumbers, minus, kNoBooleanOperand);
  add_pointwise(
      ops, {"rsub.Tensor", "rsub.Scalar"}, kNumbers,
      [](Value a, Value b, const Factor& alpha) { return minus(b, a, alpha); },
      kNoBooleanOperand | kFirstComesLast);
  add_pointwise(
      ops, {"mul.Tensor", "mul.Scalar"}, kAll, [](Value a, Value b) { return a * b; },
      kKeepsSecondPrecise);
  add_quotients(ops);
  add_pointwise(ops, {"neg"}, kNumbers, [](Value x) { return -x; });
  add_pointwise(ops, {"pow.Tensor_Scalar"}, kAll, power);
  add_pointwise(ops, {"pow.Tensor_Tensor"}, kNumbers, power_of);
  add_pointwise(ops, {"pow.Scalar"}, kNumbers, power_of, kContiguousResult);
  add_pointwise(
      ops, {"addcmul"}, kNumbers,
      [](Value x, Value a, Value b, const Factor& scale) {
        return mul_add(scale.value() * a, b, x);
      },
      kInOpmath);
  add_pointwise(
      ops, {"addcdiv"}, kInexact,
      [](Value x, Value a, Value b, const Factor& scale) { return x + scale.value() * a / b; },
      kInOpmath | kNoIntegerOperand);
  add_pointwise(ops, {"lerp.Tensor"}, kInexact, lerp, kInOpmath | kSameDType | kLastMayBeAnyScalar);
  add_pointwise(ops, {"lerp.Scalar"}, kInexact, lerp_by_number, kInOpmath | kSameDType);
});

}  // namespace markstep::frontend
