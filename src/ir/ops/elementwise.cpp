#include "ir/ops/elementwise.h"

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

}  // namespace

Type Apply::infer(InputTypes in) const {
  MS_INVARIANT(std::cmp_equal(in.size(), info(function).arity), "{}: given {} operands", function,
               in.size());
  const DType dtype = in[first_number(function)].dtype;
  Type result{is_comparison(function) ? DType::kBool : dtype};
  for (size_t index = 0; index < in.size(); ++index) {
    MS_INVARIANT(in[index].dtype == (index < first_number(function) ? DType::kBool : dtype),
                 "{}: operand {} is {} beside {}", function, index, in[index], dtype);
    MS_INVARIANT(broadcast_into(result.shape, in[index].shape), "{}: {} does not broadcast with {}",
                 function, in[index], result.shape);
  }
  return result;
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
  return emit(model.graph(), shared_op(function), operands);
}

}  // namespace markstep
