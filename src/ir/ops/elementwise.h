// Elementwise arithmetic. Operands share one dtype: promotion is spelled out with `cast`.
#pragma once

#include <concepts>

#include "ir/ops/sources.h"
#include "support/function.h"

namespace markstep {

struct Apply {
  static constexpr std::string_view kName = "apply";
  static constexpr Trait kTraits = kElementwise;
  Function function;

  auto attrs() const { return std::tie(function); }
  std::string label() const { return to_string(function); }
  Type infer(InputTypes in) const;
};

struct Cast {
  static constexpr std::string_view kName = "cast";
  static constexpr Trait kTraits = kElementwise;
  DType dtype;

  auto attrs() const { return std::tie(dtype); }
  std::string label() const { return std::string(kName); }
  Type infer(InputTypes in) const { return {dtype, in[0].shape}; }
};

// The dtypes that `Cast` converts between. `Apply` takes f32, i64 and bool.
constexpr bool is_castable(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kI64 || dtype == DType::kI32 ||
         dtype == DType::kU8 || dtype == DType::kBool || dtype == DType::kBF16;
}

inline Value cast(Value x, DType dtype) { return x.dtype() == dtype ? x : emit(Cast{dtype}, {x}); }

// An operand of an expression: a value, or a number that takes the dtype of its neighbours.
struct Term {
  Term(Value value) : value(value) {}      // NOLINT(*-explicit-*)
  Term(double number) : number(number) {}  // NOLINT(*-explicit-*)

  Value value;
  double number = 0;
};

Value apply(Function function, std::initializer_list<Term> terms);

inline Value operator-(Value x) { return apply(Function::kNeg, {x}); }
inline Value abs(Value x) { return apply(Function::kAbs, {x}); }
inline Value sqrt(Value x) { return apply(Function::kSqrt, {x}); }
inline Value exp(Value x) { return apply(Function::kExp, {x}); }
inline Value expm1(Value x) { return apply(Function::kExpm1, {x}); }
inline Value log(Value x) { return apply(Function::kLog, {x}); }
inline Value log1p(Value x) { return apply(Function::kLog1p, {x}); }
inline Value sigmoid(Value x) { return apply(Function::kSigmoid, {x}); }
inline Value tanh(Value x) { return apply(Function::kTanh, {x}); }
inline Value erf(Value x) { return apply(Function::kErf, {x}); }
inline Value sin(Value x) { return apply(Function::kSin, {x}); }
inline Value cos(Value x) { return apply(Function::kCos, {x}); }
inline Value floor(Value x) { return apply(Function::kFloor, {x}); }

inline Value operator+(Term a, Term b) { return apply(Function::kAdd, {a, b}); }
inline Value operator-(Term a, Term b) { return apply(Function::kSub, {a, b}); }
inline Value operator*(Term a, Term b) { return apply(Function::kMul, {a, b}); }
inline Value operator/(Term a, Term b) { return apply(Function::kDiv, {a, b}); }
inline Value pow(Term a, Term b) { return apply(Function::kPow, {a, b}); }
// Both give NaN if either operand is, and `b` if the two are equal, as 0 and -0 are.
inline Value maximum(Term a, Term b) { return apply(Function::kMaximum, {a, b}); }
inline Value minimum(Term a, Term b) { return apply(Function::kMinimum, {a, b}); }

inline Value equal(Term a, Term b) { return apply(Function::kEqual, {a, b}); }
inline Value not_equal(Term a, Term b) { return apply(Function::kNotEqual, {a, b}); }
inline Value operator<(Term a, Term b) { return apply(Function::kLess, {a, b}); }
inline Value operator<=(Term a, Term b) { return apply(Function::kLessEqual, {a, b}); }
inline Value operator>(Term a, Term b) { return b < a; }
inline Value operator>=(Term a, Term b) { return b <= a; }

inline Value where(Value condition, Term a, Term b) {
  return apply(Function::kWhere, {condition, a, b});
}
// a * b + c, rounded once where the CPU can.
inline Value mul_add(Term a, Term b, Term c) { return apply(Function::kMulAdd, {a, b, c}); }

inline Value square(Value x) { return x * x; }
inline Value rsqrt(Value x) { return 1 / sqrt(x); }
// These keep x where it equals the limit, and so the sign of a zero.
inline Value at_least(Value x, Term least) { return maximum(least, x); }
inline Value at_most(Value x, Term most) { return minimum(most, x); }
inline Value clamp(Value x, Term least, Term most) { return at_most(at_least(x, least), most); }
inline Value logical_not(Value x) { return equal(x, 0); }
inline Value both(Value a, Value b) { return minimum(a, b); }
inline Value either(Value a, Value b) { return maximum(a, b); }

}  // namespace markstep
