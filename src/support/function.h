// The elementwise primitives. Everything else elementwise is an expression over them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "support/dtype.h"

namespace markstep {

// The kinds of dtype that a function is defined on, as a set of bits.
enum Domain : uint8_t {
  kOnBooleans = 1,
  kOnIntegers = 2,
  kOnFloats = 4,
  kOnComplex = 8,
  kOnInexact = kOnFloats | kOnComplex,
  kOnReals = kOnIntegers | kOnFloats,
  kOnNumbers = kOnReals | kOnComplex,
  kOnOrdered = kOnBooleans | kOnReals,
  kOnAll = kOnBooleans | kOnNumbers,
};

// Each row has the enumerator, the printed name, the number of operands and the domain.
// ir/ops/elementwise.h defines the cases that C++ leaves open.
#define MS_FUNCTIONS(X)                         \
  X(kNeg, "neg", 1, kOnNumbers)                 \
  X(kAbs, "abs", 1, kOnReals)                   \
  X(kSqrt, "sqrt", 1, kOnInexact)               \
  X(kExp, "exp", 1, kOnInexact)                 \
  X(kExp2, "exp2", 1, kOnInexact)               \
  X(kExpm1, "expm1", 1, kOnInexact)             \
  X(kLog, "log", 1, kOnInexact)                 \
  X(kLog2, "log2", 1, kOnInexact)               \
  X(kLog10, "log10", 1, kOnInexact)             \
  X(kLog1p, "log1p", 1, kOnInexact)             \
  X(kSigmoid, "sigmoid", 1, kOnInexact)         \
  X(kErf, "erf", 1, kOnFloats)                  \
  X(kErfc, "erfc", 1, kOnFloats)                \
  X(kSin, "sin", 1, kOnInexact)                 \
  X(kCos, "cos", 1, kOnInexact)                 \
  X(kTan, "tan", 1, kOnInexact)                 \
  X(kAsin, "asin", 1, kOnInexact)               \
  X(kAcos, "acos", 1, kOnInexact)               \
  X(kAtan, "atan", 1, kOnInexact)               \
  X(kSinh, "sinh", 1, kOnInexact)               \
  X(kCosh, "cosh", 1, kOnInexact)               \
  X(kTanh, "tanh", 1, kOnInexact)               \
  X(kAsinh, "asinh", 1, kOnInexact)             \
  X(kAcosh, "acosh", 1, kOnInexact)             \
  X(kAtanh, "atanh", 1, kOnInexact)             \
  X(kFloor, "floor", 1, kOnFloats)              \
  X(kCeil, "ceil", 1, kOnFloats)                \
  X(kRound, "round", 1, kOnFloats)              \
  X(kTrunc, "trunc", 1, kOnFloats)              \
  X(kReal, "real", 1, kOnComplex)               \
  X(kImag, "imag", 1, kOnComplex)               \
  X(kComplex, "complex", 2, kOnFloats)          \
  X(kAdd, "add", 2, kOnNumbers)                 \
  X(kSub, "sub", 2, kOnNumbers)                 \
  X(kMul, "mul", 2, kOnNumbers)                 \
  X(kDiv, "div", 2, kOnNumbers)                 \
  X(kFmod, "fmod", 2, kOnReals)                 \
  X(kPow, "pow", 2, kOnNumbers)                 \
  X(kAtan2, "atan2", 2, kOnFloats)              \
  X(kHypot, "hypot", 2, kOnFloats)              \
  X(kCopysign, "copysign", 2, kOnFloats)        \
  X(kMaximum, "maximum", 2, kOnOrdered)         \
  X(kMinimum, "minimum", 2, kOnOrdered)         \
  X(kAnd, "and", 2, kOnIntegers)                \
  X(kOr, "or", 2, kOnIntegers)                  \
  X(kXor, "xor", 2, kOnIntegers)                \
  X(kShiftLeft, "shift_left", 2, kOnIntegers)   \
  X(kShiftRight, "shift_right", 2, kOnIntegers) \
  X(kEqual, "eq", 2, kOnAll)                    \
  X(kNotEqual, "ne", 2, kOnAll)                 \
  X(kLess, "lt", 2, kOnOrdered)                 \
  X(kLessEqual, "le", 2, kOnOrdered)            \
  X(kWhere, "where", 3, kOnAll)                 \
  X(kMulAdd, "mul_add", 3, kOnNumbers)

enum class Function : uint8_t {
#define MS_ENUMERATOR(enumerator, name, arity, domain) enumerator,
  MS_FUNCTIONS(MS_ENUMERATOR)
#undef MS_ENUMERATOR
};

struct FunctionInfo {
  Function function;
  std::string_view name;
  int arity;
  Domain domain;
};

inline constexpr std::array kFunctions = {
#define MS_INFO(enumerator, name, arity, domain) \
  FunctionInfo{Function::enumerator, name, arity, domain},
    MS_FUNCTIONS(MS_INFO)
#undef MS_INFO
};

constexpr const FunctionInfo& info(Function function) {
  return kFunctions[static_cast<size_t>(function)];
}

constexpr bool is_in(Domain domain, DType dtype) {
  const int kind = is_floating(dtype)      ? kOnFloats
                   : is_integer(dtype)     ? kOnIntegers
                   : is_complex(dtype)     ? kOnComplex
                   : dtype == DType::kBool ? kOnBooleans
                                           : 0;
  return (domain & kind) != 0;
}

constexpr bool is_comparison(Function function) {
  return function >= Function::kEqual && function <= Function::kLessEqual;
}

// The dtype of a function's result, given that of its operands.
constexpr DType result_dtype(Function function, DType dtype) {
  if (is_comparison(function)) return DType::kBool;
  if (function == Function::kReal || function == Function::kImag) return real_dtype(dtype);
  if (function != Function::kComplex) return dtype;
  return dtype == DType::kF64 ? DType::kC128 : dtype == DType::kF16 ? DType::kC32 : DType::kC64;
}

// Whether the function's result for floats of any width fits that width without rounding.
constexpr bool is_exact_on_floats(Function function) {
  using enum Function;
  return function == kNeg || function == kAbs || (function >= kFloor && function <= kComplex) ||
         function == kCopysign || function == kMaximum || function == kMinimum ||
         is_comparison(function) || function == kWhere;
}

inline std::string to_string(Function function) { return std::string(info(function).name); }

}  // namespace markstep
