#include "backends/cpu/jit/term.h"

#include <algorithm>

namespace markstep::jit {

int StepList::add(Step step) {
  if (const int original = undone_shuffle(step); original != kNoStep) return original;
  for (const int argument : step.arguments) {
    if (argument != kNoStep) step.level = std::max(step.level, steps_[argument].level);
  }
  const auto index = static_cast<int>(steps_.size());
  if (step.has_result() && step.opcode != Opcode::kReceive) {
    const auto [found, is_new] = known_.emplace(step, index);
    if (!is_new) return found->second;
  }
  steps_.push_back(step);
  return index;
}

// Interleaving and deinterleaving are each other's inverse.
int StepList::undone_shuffle(const Step& step) const {
  if (step.opcode != Opcode::kInterleave && step.opcode != Opcode::kDeinterleave) return kNoStep;
  const Opcode inverse =
      step.opcode == Opcode::kInterleave ? Opcode::kDeinterleave : Opcode::kInterleave;
  const Step &first = steps_[step.arguments[0]], &second = steps_[step.arguments[1]];
  const bool undoes = first.opcode == inverse && second.opcode == inverse && first.part == 0 &&
                      second.part == 1 && first.arguments == second.arguments;
  return undoes ? first.arguments[step.part] : kNoStep;
}

Term record(Step step, std::initializer_list<Term> arguments) {
  StepList& steps = *std::ranges::find_if(arguments, &Term::steps)->steps;
  std::ranges::transform(arguments, step.arguments.begin(), [&](Term term) {
    return term.steps != nullptr
               ? term.index()
               : steps.add({.opcode = Opcode::kConstant, .detail = term.index_or_bits});
  });
  return {steps, step};
}

Term select(const Condition& condition, Term if_true, Term if_false) {
  const auto [lane, comparison, a, b] = condition;
  if (lane == Lane::kI32 || lane == Lane::kI64) {
    if (comparison == Comparison::kNotEqual)
      return select({lane, Comparison::kEqual, a, b}, if_false, if_true);
    if (comparison == Comparison::kGreaterEqual)
      return select({lane, Comparison::kGreater, b, a}, if_false, if_true);
  }
  return record(
      {.opcode = Opcode::kSelect, .lane = lane, .detail = static_cast<uint64_t>(comparison)},
      {a, b, if_true, if_false});
}

}  // namespace markstep::jit
