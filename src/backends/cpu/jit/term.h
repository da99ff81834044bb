// Writes a formula as ordinary arithmetic: an operation on terms adds a step.
#pragma once

#include <bit>
#include <initializer_list>
#include <map>

#include "backends/cpu/jit/formula.h"

namespace markstep::jit {

class StepList {
 public:
  // Returns the step's index. Equal steps are shared, and a shuffle that undoes another is dropped.
  // The step's level is raised to that of its arguments.
  int add(Step step);

  const Step& operator[](int index) const { return steps_[index]; }
  const std::vector<Step>& all() const { return steps_; }

 private:
  int undone_shuffle(const Step& step) const;

  std::vector<Step> steps_;
  std::map<Step, int> known_;
};

// A step's result, or a constant.
struct Term {
  StepList* steps = nullptr;
  uint64_t index_or_bits = 0;

  Term() = default;
  // NOLINTNEXTLINE(*-explicit-constructor)
  Term(float constant) : Term(of_bits(std::bit_cast<int32_t>(constant))) {}
  Term(StepList& list, const Step& step) : steps(&list), index_or_bits(list.add(step)) {}

  static Term of_bits(int32_t bits) {
    return of_wide_bits(uint64_t{static_cast<uint32_t>(bits)} * 0x100000001);
  }
  static Term of_wide_bits(uint64_t bits) {
    Term constant;
    constant.index_or_bits = bits;
    return constant;
  }

  int index() const { return static_cast<int>(index_or_bits); }
  Level level() const { return (*steps)[index()].level; }
};

// At least one argument must be a step's result.
Term record(Step step, std::initializer_list<Term> arguments);

inline Term record(Opcode opcode, Lane lane, std::initializer_list<Term> arguments) {
  return record({.opcode = opcode, .lane = lane}, arguments);
}

// A comparison that has not been made yet. Each `select` makes it again, which costs about as much
// as keeping a mask would.
struct Condition {
  Lane lane;
  Comparison comparison;
  Term a, b;
};

Term select(const Condition& condition, Term if_true, Term if_false);

inline Term deinterleave(Term low, Term high, uint8_t part) {
  return record({.opcode = Opcode::kDeinterleave, .part = part}, {low, high});
}
inline Term interleave(Term even, Term odd, uint8_t part) {
  return record({.opcode = Opcode::kInterleave, .part = part}, {even, odd});
}

// The rest are what kernels/api/math_formulas.h asks of a vector of float32.
inline Term operator+(Term a, Term b) { return record(Opcode::kAdd, Lane::kF32, {a, b}); }
inline Term operator-(Term a, Term b) { return record(Opcode::kSubtract, Lane::kF32, {a, b}); }
inline Term operator*(Term a, Term b) { return record(Opcode::kMultiply, Lane::kF32, {a, b}); }
inline Term operator/(Term a, Term b) { return record(Opcode::kDivide, Lane::kF32, {a, b}); }
inline Term operator&(Term a, Term b) { return record(Opcode::kAnd, Lane::kI32, {a, b}); }
inline Term operator|(Term a, Term b) { return record(Opcode::kOr, Lane::kI32, {a, b}); }
inline Term operator^(Term a, Term b) { return record(Opcode::kXor, Lane::kI32, {a, b}); }
inline Term operator<<(Term a, int count) {
  return record(Opcode::kShiftLeft, Lane::kI32, {a, Term::of_bits(count)});
}
inline Term operator>>(Term a, int count) {
  return record(Opcode::kShiftRight, Lane::kI32, {a, Term::of_bits(count)});
}
inline Term add_bits(Term a, Term b) { return record(Opcode::kAdd, Lane::kI32, {a, b}); }
inline Term subtract_bits(Term a, Term b) { return record(Opcode::kSubtract, Lane::kI32, {a, b}); }
inline Term mul_add(Term a, Term b, Term c) {
  return record(Opcode::kMulAdd, Lane::kF32, {a, b, c});
}
inline Term clamp(Term x, float least, float most) {
  return record(Opcode::kLesser, Lane::kF32,
                {most, record(Opcode::kGreater, Lane::kF32, {least, x})});
}
inline Condition operator<(Term a, Term b) { return {Lane::kF32, Comparison::kGreater, b, a}; }
inline Condition is_nan(Term x) { return {Lane::kF32, Comparison::kUnordered, x, x}; }

}  // namespace markstep::jit
