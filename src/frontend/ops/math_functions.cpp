// The functions of a math library: roots, logarithms, trigonometry, rounding and complex parts.
#include <cfloat>
#include <cmath>
#include <numbers>

#include "frontend/lowering/pointwise.h"

namespace markstep::frontend {
namespace {

template <Value (*kRound)(Value)>
Value to_whole(Value x) {
  return is_integer(x.dtype()) ? x : kRound(x);
}

Value round_to_decimals(Value x, const Factor& decimals) {
  const int64_t places = decimals.number().integer;
  const Value scale = decimals.value_of({DType::kF32, std::pow(10, std::abs(places))});
  return places < 0 ? round(x / scale) * scale : round(x * scale) / scale;
}

Value sign_of(Value x) {
  if (x.dtype() == DType::kBool) return x;
  if (!is_complex(x.dtype())) return cast(x > 0, x.dtype()) - cast(x < 0, x.dtype());
  const Value z = in_opmath(x), size = abs(z);
  return cast(where(equal(size, 0), 0, make_complex(real(z) / size, imag(z) / size)), x.dtype());
}

Value angle_of(Value x) {
  if (is_complex(x.dtype())) return atan2(imag(x), real(x));
  return where(is_nan(x), x, cast(x < 0, x.dtype()) * std::numbers::pi);
}

Value from_polar(Value size, Value angle) {
  if (size.dtype() == DType::kBF16) return {};
  const Value radius = in_opmath(size), turn = in_opmath(angle);
  return cast(make_complex(radius * cos(turn), radius * sin(turn)),
              result_dtype(Function::kComplex, size.dtype()));
}

double largest_finite(DType dtype) {
  if (dtype == DType::kF16) return 0x1.ffcp15;
  if (dtype == DType::kBF16) return 0x1.fep127;
  return dtype == DType::kF32 ? FLT_MAX : DBL_MAX;
}

Value nan_to_num(Value x, const std::optional<Factor>& for_nan,
                 const std::optional<Factor>& for_highest,
                 const std::optional<Factor>& for_lowest) {
  if (!is_in(kOnInexact, x.dtype())) return x;
  const DType dtype = real_dtype(x.dtype());
  const auto given_or = [&](const std::optional<Factor>& given, double otherwise) {
    return given ? given->value_in(dtype) : constant(x.graph(), dtype, otherwise);
  };
  const Value middle = given_or(for_nan, 0), highest = given_or(for_highest, largest_finite(dtype)),
              lowest = given_or(for_lowest, -largest_finite(dtype));
  const auto replaced = [&](Value part) {
    const Value bounded =
        where(equal(part, INFINITY), highest, where(equal(part, -INFINITY), lowest, part));
    return where(is_nan(part), middle, bounded);
  };
  return is_complex(x.dtype()) ? make_complex(replaced(real(x)), replaced(imag(x))) : replaced(x);
}

// x log(y) is 0 where x is, unless y is NaN.
template <Value (*kLog)(Value)>
Value times_log(Value x, Value y) {
  return where(is_nan(y), y, where(equal(x, 0), 0, x * kLog(y)));
}

// Two equal infinities have no difference, but their sum is plain.
Value log_add_exp(Value a, Value b) {
  const Value gap = where(equal(a, b), 0, abs(a - b));
  return maximum(a, b) + log1p(exp(-gap));
}

// A negative `eps` means no clamping. Eager rounds every step of these two ops to a 16-bit dtype,
// so they do not run in float32.
Value logit(Value x, const std::optional<Factor>& eps) {
  if (eps && eps->number().real >= 0) {
    // This is no `clamp`: where the limits cross, eager tries the lower one first.
    const Value least = eps->value();
    x = where(x < least, least, at_most(x, 1 - least));
  }
  return log(x / (1 - x));
}

Value logit_backward(Value grad, Value x, const std::optional<Factor>& eps) {
  const Value slope = grad / (x * (1 - x));
  if (!eps || eps->number().real < 0) return where(both(x >= 0, x <= 1), slope, NAN);
  const Value least = eps->value();
  return where(both(x >= least, x <= 1 - least), slope, 0);
}

void add_transcendentals(Lowerings& ops) {
  using enum Takes;
  const std::pair<std::string_view, Value (*)(Value)> functions[] = {
      {"sqrt", sqrt},      {"exp", exp},     {"exp2", exp2},   {"expm1", expm1}, {"log", log},
      {"log2", log2},      {"log10", log10}, {"log1p", log1p}, {"sin", sin},     {"cos", cos},
      {"tan", tan},        {"asin", asin},   {"acos", acos},   {"atan", atan},   {"sinh", sinh},
      {"cosh", cosh},      {"tanh", tanh},   {"asinh", asinh}, {"acosh", acosh}, {"atanh", atanh},
      {"sigmoid", sigmoid}};
  for (const auto& [name, function] : functions)
    add_pointwise(ops, {name}, kInexact, function, kIntegersBecomeFloats);
  add_pointwise(
      ops, {"reciprocal"}, kInexact, [](Value x) { return 1 / x; }, kIntegersBecomeFloats);
  add_pointwise(ops, {"rsqrt"}, kInexact, rsqrt, kIntegersBecomeFloats | kInOpmath);
  add_pointwise(ops, {"erf"}, kFloats, erf, kIntegersBecomeFloats);
  add_pointwise(ops, {"erfc"}, kFloats, erfc, kIntegersBecomeFloats);
  add_pointwise(
      ops, {"atan2"}, kFloats, [](Value y, Value x) { return atan2(y, x); }, kIntegersBecomeFloats);
  add_pointwise(ops, {"hypot"}, kFloats, [](Value a, Value b) { return hypot(a, b); });
  add_pointwise(ops, {"logit"}, kFloats, logit, kIntegersBecomeFloats);
  add_pointwise(ops, {"logit_backward"}, kFloats, logit_backward);
  add_pointwise(ops, {"logaddexp"}, kFloats, log_add_exp, kInOpmath);
  add_pointwise(ops, {"xlogy.Tensor", "xlogy.Scalar_Self", "xlogy.Scalar_Other"}, kFloats,
                times_log<log>, kIntegersBecomeFloats);
  add_pointwise(ops,
                {"special_xlog1py", "special_xlog1py.self_scalar", "special_xlog1py.other_scalar"},
                kFloats, times_log<log1p>, kIntegersBecomeFloats);
}

void add_roundings(Lowerings& ops) {
  using enum Takes;
  add_pointwise(ops, {"floor"}, kReals | kWideUnsigned, to_whole<floor>);
  add_pointwise(ops, {"ceil"}, kReals | kWideUnsigned, to_whole<ceil>);
  add_pointwise(ops, {"round"}, kReals | kWideUnsigned, to_whole<round>);
  add_pointwise(ops, {"trunc"}, kReals | kWideUnsigned, to_whole<trunc>);
  add_pointwise(ops, {"round.decimals"}, kFloats, round_to_decimals, kInOpmath);
  add_pointwise(ops, {"frac"}, kFloats, [](Value x) { return x - trunc(x); });
  add_pointwise(ops, {"nan_to_num"}, kOrdered | kComplex, nan_to_num, kResultLikeFirst);
}

// For a complex operand, eager makes the real result in another way, and so with other strides.
void add_real_valued(Lowerings& ops, std::string name, Takes takes, Value (*function)(Value),
                     unsigned options, unsigned complex_options) {
  const Lowering of_real = pointwise_lowering(takes, function, options);
  const Lowering of_complex = pointwise_lowering(takes, function, complex_options);
  ops.add_raw(std::move(name), [of_real, of_complex](Call& call) {
    Tensor x;
    return call.get(0, x) && is_complex(x.dtype()) ? of_complex(call) : of_real(call);
  });
}

void add_signs_and_parts(Lowerings& ops) {
  using enum Takes;
  add_real_valued(ops, "abs", kBooleans | kNumbers, abs, 0, kResultLikeFirst);
  add_real_valued(ops, "angle", kInexact, angle_of, kIntegersBecomeFloats, kContiguousResult);
  add_pointwise(ops, {"sign"}, kBooleans | kReals, sign_of);
  add_pointwise(ops, {"sgn"}, kBooleans | kNumbers, sign_of);
  add_pointwise(
      ops, {"copysign.Tensor", "copysign.Scalar"}, kFloats,
      [](Value a, Value b) { return copysign(a, b); }, kIntegersBecomeFloats);
  add_pointwise(ops, {"_conj_physical", "conj_physical_", "conj_physical.out"},
                kBooleans | kNumbers, conj, kResultLikeFirst);
  add_pointwise(
      ops, {"complex"}, kFloats,
      [](Value x, Value y) { return x.dtype() == DType::kBF16 ? Value() : make_complex(x, y); },
      kSameDType);
  add_pointwise(ops, {"polar"}, kFloats, from_polar, kSameDType);
}

}  // namespace

const Family kMathFunctionsFamily([](Lowerings& ops) {
  add_transcendentals(ops);
  add_roundings(ops);
  add_signs_and_parts(ops);
});

}  // namespace markstep::frontend
