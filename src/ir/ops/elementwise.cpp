#include "ir/ops/elementwise.h"

#include "ir/functions/decompositions.h"
#include "ir/ops/views.h"

namespace markstep {
namespace {

// The condition of `where` has a dtype of its own.
size_t first_number(Function function) { return function == Function::kWhere ? 1 : 0; }

// Recording shares these, to spare an allocation for each op.
const Op& shared_op(Function function) {
  static const auto* const kOps = [] {
    auto* ops = new std::vector<Op>;
    for (const FunctionInfo& each : kFunctions) ops->emplace_back(Apply{each.function});
    return ops;
  }();
  return (*kOps)[static_cast<size_t>(function)];
}

// Booleans have only the functions that order them.
Function on_booleans(Function function) {
  using enum Function;
  if (function == kAdd || function == kOr) return kMaximum;
  if (function == kMul || function == kAnd) return kMinimum;
  return function == kXor ? kNotEqual : function;
}

// Whether a quotient that was rounded towards zero lies above the exact one.
Value was_rounded_up(Value rest, Value divisor) {
  const Value is_inexact = not_equal(rest, 0), is_negative = rest < 0;
  return both(is_inexact, not_equal(is_negative, divisor < 0));
}

}  // namespace

Type Apply::infer(InputTypes in) const {
  MS_INVARIANT(std::cmp_equal(in.size(), info(function).arity), "{}: given {} operands", function,
               in.size());
  const DType dtype = in[first_number(function)].dtype;
  MS_INVARIANT(is_in(info(function).domain, dtype), "there is no {} of {}", function, dtype);
  Type result{result_dtype(function, dtype)};
  for (size_t index = 0; index < in.size(); ++index) {
    MS_INVARIANT(in[index].dtype == (index < first_number(function) ? DType::kBool : dtype),
                 "{}: operand {} is {} beside {}", function, index, in[index], dtype);
    MS_INVARIANT(broadcast_into(result.shape, in[index].shape), "{}: {} does not broadcast with {}",
                 function, in[index], result.shape);
  }
  return result;
}

Values Apply::decompose(const Values& in) const {
  const Value result =
      is_complex(in[0].dtype()) ? decompose_complex(function, in[0]) : decompose_real(function, in);
  return result ? Values{result} : Values{};
}

Value apply(Function function, std::initializer_list<Term> terms) {
  Value model;
  for (const Term& term : std::span(terms).subspan(first_number(function))) {
    if (term.value) model = term.value;
  }
  MS_INVARIANT(model, "{}: no operand has a dtype", function);
  Values operands;
  for (const Term& term : terms) {
    operands.push_back(term.value ? term.value : constant_like(model, term.number));
  }
  if (model.dtype() == DType::kBool) function = on_booleans(function);
  return emit(model.graph(), shared_op(function), operands);
}

Value abs(Value x) {
  if (!is_complex(x.dtype())) return x.dtype() == DType::kBool ? x : apply(Function::kAbs, {x});
  const Value real_part = real(x);
  return hypot(real_part, imag(x));
}

Value floor_divide(Value a, Value b) {
  const Value quotient = a / b;
  if (is_unsigned(a.dtype())) return quotient;
  const Value rest = fmod(a, b), excess = cast(was_rounded_up(rest, b), a.dtype());
  if (is_integer(a.dtype())) return quotient - excess;
  // The floor of the rounded quotient would disagree with the remainder: 1 // 0.1 is 9, not 10.
  const Value nearly_whole = (a - rest) / b - excess, below = floor(nearly_whole);
  const Value whole = below + cast(nearly_whole - below > 0.5, a.dtype());
  const Value signed_zero = copysign(0, quotient);
  const Value floored = where(equal(nearly_whole, 0), signed_zero, whole);
  return where(equal(b, 0), quotient, floored);
}

Value remainder(Value a, Value b) {
  const Value rest = fmod(a, b);
  if (is_unsigned(a.dtype())) return rest;
  const Value raised = rest + b;
  return where(was_rounded_up(rest, b), raised, rest);
}

}  // namespace markstep
