// The elementwise functions, as steps.
#include "backends/cpu/jit/value.h"
#include "backends/cpu/kernels/api/math_formulas.h"

namespace markstep::jit {
namespace {

// `on_floats`, `on_integers` and `on_complex` each give one part of the result, from that part of
// each argument.
std::optional<Term> on_floats(Function function, Lane lane, Term a, Term b, Term c) {
  using enum Function;
  const uint64_t sign_bits = lane == Lane::kF32 ? 0x8000000080000000 : 0x8000000000000000;
  const Term sign = Term::of_wide_bits(sign_bits), magnitude = Term::of_wide_bits(~sign_bits);
  const auto rounded = [&](Rounding rounding) {
    return record(
        {.opcode = Opcode::kRound, .lane = lane, .detail = static_cast<uint64_t>(rounding)}, {a});
  };
  // A lane with all its bits set is a NaN.
  const auto extreme = [&](Opcode opcode) {
    const Term chosen = record(opcode, lane, {a, b});
    return select({lane, Comparison::kUnordered, a, b}, Term::of_bits(-1), chosen);
  };
  switch (function) {
      // clang-format off
    case kNeg: return a ^ sign;
    case kAbs: return a & magnitude;
    case kCopysign: return (a & magnitude) | (b & sign);
    case kSqrt: return record(Opcode::kSqrt, lane, {a});
    case kFloor: return rounded(Rounding::kDown);
    case kCeil: return rounded(Rounding::kUp);
    case kRound: return rounded(Rounding::kToNearest);
    case kTrunc: return rounded(Rounding::kTowardsZero);
    case kAdd: return record(Opcode::kAdd, lane, {a, b});
    case kSub: return record(Opcode::kSubtract, lane, {a, b});
    case kMul: return record(Opcode::kMultiply, lane, {a, b});
    case kDiv: return record(Opcode::kDivide, lane, {a, b});
    case kMulAdd: return record(Opcode::kMulAdd, lane, {a, b, c});
    case kMaximum: return extreme(Opcode::kGreater);
    case kMinimum: return extreme(Opcode::kLesser);
    default: break;
  }
  if (lane != Lane::kF32) return std::nullopt;
  switch (function) {
    case kExp: return kernels::math::exp(a);
    case kSigmoid: return kernels::math::sigmoid(a);
    case kTanh: return kernels::math::tanh(a);
    case kErf: return kernels::math::erf(a);
    default: return std::nullopt;
      // clang-format on
  }
}

std::optional<Term> on_integers(Function function, bool is_signed, Int64Support support, Term a,
                                Term b, Term c) {
  using enum Function;
  const auto step = [](Opcode opcode, Term x, Term y) {
    return record(opcode, Lane::kI64, {x, y});
  };
  const Condition is_negative{Lane::kI64, Comparison::kGreater, 0.0F, a};
  const Condition is_greater{Lane::kI64, Comparison::kGreater, a, b};
  if ((function == kMul || function == kMulAdd) && support == Int64Support::kBasic)
    return std::nullopt;
  switch (function) {
      // clang-format off
    case kNeg: return step(Opcode::kSubtract, 0.0F, a);
    case kAdd: return step(Opcode::kAdd, a, b);
    case kSub: return step(Opcode::kSubtract, a, b);
    case kMul: return step(Opcode::kMultiply, a, b);
    case kMulAdd: return step(Opcode::kAdd, step(Opcode::kMultiply, a, b), c);
    case kAnd: return a & b;
    case kOr: return a | b;
    case kXor: return a ^ b;
    case kShiftLeft: return step(Opcode::kShiftLeft, a, b);
    default: break;
  }
  if (!is_signed) return std::nullopt;
  switch (function) {
    case kAbs: return select(is_negative, step(Opcode::kSubtract, 0.0F, a), a);
    case kMaximum: return select(is_greater, a, b);
    case kMinimum: return select(is_greater, b, a);
    // clang-format on
    case kShiftRight: {
      // A negative number is inverted before and after, so that ones are shifted in.
      const Term sign = select(is_negative, Term::of_bits(-1), 0.0F);
      return step(Opcode::kShiftRightUnsigned, a ^ sign, b) ^ sign;
    }
    default:
      return std::nullopt;
  }
}

// (p + qi)(r + si) is (pr - qs) + (qr + ps)i. As in eager, each of the four products is rounded.
Term complex64_product(Term a, Term b) {
  const auto shuffled = [](Term pairs, PairOrder order) {
    return record({.opcode = Opcode::kShufflePairs, .detail = static_cast<uint64_t>(order)},
                  {pairs});
  };
  const Term crossed = shuffled(a, PairOrder::kSwapped) * shuffled(b, PairOrder::kBothOdd);
  const Term sign_of_real_part = Term::of_wide_bits(0x80000000);
  return a * shuffled(b, PairOrder::kBothEven) + (crossed ^ sign_of_real_part);
}

std::optional<Term> on_complex(Function function, Lane lane, Term a, Term b, Term c) {
  using enum Function;
  if (function == kNeg) return record(Opcode::kSubtract, lane, {0.0F, a});
  if (function == kAdd || function == kSub) return on_floats(function, lane, a, b, c);
  if (lane != Lane::kF32 || (function != kMul && function != kMulAdd)) return std::nullopt;
  return function == kMul ? complex64_product(a, b) : complex64_product(a, b) + c;
}

std::optional<Value> compared(Function function, DType held, const Parts& a, const Parts& b) {
  const bool is_ordering = function == Function::kLess || function == Function::kLessEqual;
  if (is_complex(held) || (held == DType::kU64 && is_ordering)) return std::nullopt;
  // The operands change places.
  const Comparison comparison = function == Function::kEqual      ? Comparison::kEqual
                                : function == Function::kNotEqual ? Comparison::kNotEqual
                                : function == Function::kLess     ? Comparison::kGreater
                                                                  : Comparison::kGreaterEqual;
  if (held == DType::kF32) return Value::boolean({Lane::kF32, comparison, b[0], a[0]});
  return Value::boolean(
      compare_wide(held == DType::kF64 ? Lane::kF64 : Lane::kI64, comparison, b, a));
}

std::optional<Value> where(const Condition& condition, DType dtype, const Parts& a,
                           const Parts& b) {
  if (dtype == DType::kC128) return std::nullopt;
  if (kernels::held_as_float(dtype)) return Value{dtype, {select(condition, a[0], b[0])}};
  const Term mask = select(condition, Term::of_bits(-1), 0.0F);
  const Parts masks = joined(mask, mask);
  const auto chosen = [&](int part) {
    return select({Lane::kI32, Comparison::kGreater, 0.0F, masks[part]}, a[part], b[part]);
  };
  return Value{dtype, {chosen(0), chosen(1)}};
}

}  // namespace

std::optional<Value> apply(Function function, DType dtype, std::span<const Value> arguments,
                           Int64Support support) {
  const Value& last = arguments.back();
  const DType held = kernels::held_dtype(last.dtype);
  const Parts &a = arguments[0].parts, &b = arguments[arguments.size() / 2].parts, &c = last.parts;
  if (is_comparison(function)) {
    const std::optional<Value> flag = compared(function, held, a, b);
    return flag ? cast(*flag, dtype, support) : flag;
  }
  if (function == Function::kWhere) return where(arguments[0].is_nonzero(), dtype, b, c);
  if (function == Function::kComplex && held == DType::kF32)
    return Value{dtype, joined(a[0], b[0])};
  if (arguments[0].dtype == DType::kBool && last.dtype == DType::kBool) {
    if (function == Function::kMaximum) return Value{dtype, {a[0] | b[0]}};
    if (function == Function::kMinimum) return Value{dtype, {a[0] & b[0]}};
  }
  if (held == DType::kC64 && function == Function::kReal) return Value{dtype, {low_words(a)}};
  if (held == DType::kC64 && function == Function::kImag) return Value{dtype, {high_words(a)}};
  const Lane lane = real_dtype(held) == DType::kF32 ? Lane::kF32 : Lane::kF64;
  Value result{dtype, {}};
  for (int at = 0; at < last.held_parts(); ++at) {
    const std::optional<Term> part =
        is_floating(held) ? on_floats(function, lane, a[at], b[at], c[at])
        : is_complex(held)
            ? on_complex(function, lane, a[at], b[at], c[at])
            : on_integers(function, held == DType::kI64, support, a[at], b[at], c[at]);
    if (!part) return std::nullopt;
    result.parts[at] = *part;
  }
  return result;
}

}  // namespace markstep::jit
