// Elementwise arithmetic, in every dtype. Operands share one dtype: promotion is spelled out with
// `cast`.
//
// Each node rounds its result to its dtype, and integers wrap around. No node can fail, whatever
// its operands hold.
#pragma once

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
  // In terms of the functions that StableHLO has. It gives no values if StableHLO has this one.
  Values decompose(const Values& in) const;
};

// Converts between any two arithmetic dtypes, as `Tensor::to` does.
struct Cast {
  static constexpr std::string_view kName = "cast";
  static constexpr Trait kTraits = kElementwise;
  DType dtype;

  auto attrs() const { return std::tie(dtype); }
  std::string label() const { return std::string(kName); }
  Type infer(InputTypes in) const { return {dtype, in[0].shape}; }
};

inline Value cast(Value x, DType dtype) { return x.dtype() == dtype ? x : emit(Cast{dtype}, {x}); }

// An operand of an expression: a value, or a number that takes the dtype of its neighbours.
struct Term {
  Term(Value value) : value(value) {}      // NOLINT(*-explicit-*)
  Term(double number) : number(number) {}  // NOLINT(*-explicit-*)

  Value value;
  double number = 0;
};

// On booleans, a sum is an `or` and a product an `and`.
Value apply(Function function, std::initializer_list<Term> terms);

inline Value operator-(Value x) { return apply(Function::kNeg, {x}); }
// The magnitude of a complex number is real.
Value abs(Value x);
inline Value sqrt(Value x) { return apply(Function::kSqrt, {x}); }
inline Value exp(Value x) { return apply(Function::kExp, {x}); }
inline Value exp2(Value x) { return apply(Function::kExp2, {x}); }
inline Value expm1(Value x) { return apply(Function::kExpm1, {x}); }
inline Value log(Value x) { return apply(Function::kLog, {x}); }
inline Value log2(Value x) { return apply(Function::kLog2, {x}); }
inline Value log10(Value x) { return apply(Function::kLog10, {x}); }
inline Value log1p(Value x) { return apply(Function::kLog1p, {x}); }
inline Value sigmoid(Value x) { return apply(Function::kSigmoid, {x}); }
inline Value erf(Value x) { return apply(Function::kErf, {x}); }
inline Value erfc(Value x) { return apply(Function::kErfc, {x}); }
inline Value sin(Value x) { return apply(Function::kSin, {x}); }
inline Value cos(Value x) { return apply(Function::kCos, {x}); }
inline Value tan(Value x) { return apply(Function::kTan, {x}); }
inline Value asin(Value x) { return apply(Function::kAsin, {x}); }
inline Value acos(Value x) { return apply(Function::kAcos, {x}); }
inline Value atan(Value x) { return apply(Function::kAtan, {x}); }
inline Value sinh(Value x) { return apply(Function::kSinh, {x}); }
inline Value cosh(Value x) { return apply(Function::kCosh, {x}); }
inline Value tanh(Value x) { return apply(Function::kTanh, {x}); }
inline Value asinh(Value x) { return apply(Function::kAsinh, {x}); }
inline Value acosh(Value x) { return apply(Function::kAcosh, {x}); }
inline Value atanh(Value x) { return apply(Function::kAtanh, {x}); }
inline Value floor(Value x) { return apply(Function::kFloor, {x}); }
inline Value ceil(Value x) { return apply(Function::kCeil, {x}); }
// A half goes to the even neighbour.
inline Value round(Value x) { return apply(Function::kRound, {x}); }
inline Value trunc(Value x) { return apply(Function::kTrunc, {x}); }

inline Value real(Value z) { return apply(Function::kReal, {z}); }
inline Value imag(Value z) { return apply(Function::kImag, {z}); }
inline Value make_complex(Term real_part, Term imaginary_part) {
  return apply(Function::kComplex, {real_part, imaginary_part});
}
// A real number is its own conjugate.
inline Value conj(Value z) {
  if (!is_complex(z.dtype())) return z;
  const Value real_part = real(z);
  return make_complex(real_part, -imag(z));
}

inline Value operator+(Term a, Term b) { return apply(Function::kAdd, {a, b}); }
inline Value operator-(Term a, Term b) { return apply(Function::kSub, {a, b}); }
inline Value operator*(Term a, Term b) { return apply(Function::kMul, {a, b}); }
// An integer quotient is rounded towards zero, and is unspecified if `b` is zero.
inline Value operator/(Term a, Term b) { return apply(Function::kDiv, {a, b}); }
// The remainder of that division, which has the sign of `a`.
inline Value fmod(Term a, Term b) { return apply(Function::kFmod, {a, b}); }
// These two are Python's `//` and `%`, for integers and for floats.
Value floor_divide(Value a, Value b);
Value remainder(Value a, Value b);
// A negative power of an integer is 0, unless the base is 1 or -1.
inline Value pow(Term a, Term b) { return apply(Function::kPow, {a, b}); }
inline Value atan2(Term y, Term x) { return apply(Function::kAtan2, {y, x}); }
inline Value hypot(Term a, Term b) { return apply(Function::kHypot, {a, b}); }
inline Value copysign(Term a, Term b) { return apply(Function::kCopysign, {a, b}); }

inline Value operator&(Term a, Term b) { return apply(Function::kAnd, {a, b}); }
inline Value operator|(Term a, Term b) { return apply(Function::kOr, {a, b}); }
inline Value operator^(Term a, Term b) { return apply(Function::kXor, {a, b}); }
// A negative count, or one past the dtype's width, shifts all bits out. A signed integer keeps its
// sign in a shift to the right.
inline Value shift_left(Term a, Term count) { return apply(Function::kShiftLeft, {a, count}); }
inline Value shift_right(Term a, Term count) { return apply(Function::kShiftRight, {a, count}); }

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
inline Value is_nan(Value x) { return not_equal(x, x); }
inline Value both(Value a, Value b) { return minimum(a, b); }
inline Value either(Value a, Value b) { return maximum(a, b); }

}  // namespace markstep
