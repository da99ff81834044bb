#include "backends/cpu/kernels/loop/compiled/formula.h"

#include <bit>

#include "backends/cpu/kernels/loop/code.h"
#include "backends/cpu/kernels/math.h"

namespace markstep::kernels::compiled {
namespace {

using Steps = std::vector<Formula::Step>;
using Is = LoopSpec::Value::Kind;

// A step's result, or a constant. Arithmetic on terms adds steps.
struct Term {
  Steps* steps = nullptr;
  uint32_t index_or_bits = 0;

  // NOLINTNEXTLINE(*-explicit-constructor)
  Term(float constant) : index_or_bits(std::bit_cast<uint32_t>(constant)) {}
  Term(Steps& all, Formula::Step step) : steps(&all), index_or_bits(all.size()) {
    all.push_back(step);
  }

  static Term of_bits(int32_t bits) { return std::bit_cast<float>(bits); }
};

Term step(Opcode opcode, std::initializer_list<Term> arguments, uint32_t detail = 0) {
  Steps& all = *std::ranges::find_if(arguments, &Term::steps)->steps;
  Formula::Step made{.opcode = opcode, .detail = detail};
  std::ranges::transform(arguments, made.arguments.begin(), [&](Term term) {
    if (term.steps == nullptr)
      term = {all, {.opcode = Opcode::kConstant, .detail = term.index_or_bits}};
    return static_cast<int>(term.index_or_bits);
  });
  return {all, made};
}

Term compare(Predicate predicate, Term a, Term b) {
  return step(Opcode::kCompare, {a, b}, static_cast<uint32_t>(predicate));
}

Term operator+(Term a, Term b) { return step(Opcode::kAdd, {a, b}); }
Term operator-(Term a, Term b) { return step(Opcode::kSubtract, {a, b}); }
Term operator*(Term a, Term b) { return step(Opcode::kMultiply, {a, b}); }
Term operator/(Term a, Term b) { return step(Opcode::kDivide, {a, b}); }
Term operator&(Term a, Term b) { return step(Opcode::kAnd, {a, b}); }
Term operator|(Term a, Term b) { return step(Opcode::kOr, {a, b}); }
Term operator^(Term a, Term b) { return step(Opcode::kXor, {a, b}); }
Term operator<(Term a, Term b) { return compare(Predicate::kLess, a, b); }
Term operator<<(Term a, int count) { return step(Opcode::kShiftLeft, {a, Term::of_bits(count)}); }
Term operator>>(Term a, int count) { return step(Opcode::kShiftRight, {a, Term::of_bits(count)}); }
Term add_bits(Term a, Term b) { return step(Opcode::kAddBits, {a, b}); }
Term subtract_bits(Term a, Term b) { return step(Opcode::kSubtractBits, {a, b}); }
Term mul_add(Term a, Term b, Term c) { return step(Opcode::kMulAdd, {a, b, c}); }
Term select(Term mask, Term a, Term b) { return step(Opcode::kSelect, {mask, a, b}); }
Term is_nan(Term x) { return compare(Predicate::kUnordered, x, x); }
Term clamp(Term x, float least, float most) {
  return step(Opcode::kLesser, {most, step(Opcode::kGreater, {least, x})});
}

// A value as a number, and as a mask of where it is not zero. The steps of a form that nothing uses
// are dropped later.
struct Forms {
  Term number, mask;

  static Forms of_number(Term number) {
    return {number, compare(Predicate::kNotEqual, number, 0.0F)};
  }
  static Forms of_mask(Term mask) { return {mask & 1.0F, mask}; }
};

std::optional<Forms> apply(Function function, const Forms& first, Term b, Term c) {
  const Term a = first.number;
  const auto number = Forms::of_number;
  const auto test = [&](Predicate predicate) { return Forms::of_mask(compare(predicate, a, b)); };
  const auto choose = [&](Opcode opcode) {
    const Term chosen = step(opcode, {a, b});
    return number(chosen | compare(Predicate::kUnordered, a, b));
  };
  const auto rounded = [&](Rounding rounding) {
    return number(step(Opcode::kRound, {a}, static_cast<uint32_t>(rounding)));
  };
  switch (function) {
    case Function::kNeg:
      return number(math::negated(a));
    case Function::kAbs:
      return number(math::abs(a));
    case Function::kSqrt:
      return number(step(Opcode::kSqrt, {a}));
    case Function::kExp:
      return number(math::exp(a));
    case Function::kSigmoid:
      return number(math::sigmoid(a));
    case Function::kTanh:
      return number(math::tanh(a));
    case Function::kErf:
      return number(math::erf(a));
    case Function::kFloor:
      return rounded(Rounding::kDown);
    case Function::kCeil:
      return rounded(Rounding::kUp);
    case Function::kRound:
      return rounded(Rounding::kToNearest);
    case Function::kTrunc:
      return rounded(Rounding::kTowardsZero);
    case Function::kCopysign:
      return number(math::with_sign(math::abs(a), b));
    case Function::kAdd:
      return number(a + b);
    case Function::kSub:
      return number(a - b);
    case Function::kMul:
      return number(a * b);
    case Function::kDiv:
      return number(a / b);
    case Function::kMaximum:
      return choose(Opcode::kGreater);
    case Function::kMinimum:
      return choose(Opcode::kLesser);
    case Function::kEqual:
      return test(Predicate::kEqual);
    case Function::kNotEqual:
      return test(Predicate::kNotEqual);
    case Function::kLess:
      return test(Predicate::kLess);
    case Function::kLessEqual:
      return test(Predicate::kLessEqual);
    case Function::kWhere:
      return number(select(first.mask, b, c));
    case Function::kMulAdd:
      return number(mul_add(a, b, c));
    default:
      return std::nullopt;
  }
}

Steps without_dead(const Steps& steps) {
  std::vector<bool> is_used(steps.size());
  for (size_t index = steps.size(); index-- > 0;) {
    if (steps[index].opcode == Opcode::kStore) is_used[index] = true;
    for (const int argument : steps[index].arguments) {
      if (argument >= 0 && is_used[index]) is_used[argument] = true;
    }
  }
  Steps kept;
  std::vector<int> places;
  for (Formula::Step step : steps) {
    for (int& argument : step.arguments) argument = argument < 0 ? argument : places[argument];
    places.push_back(static_cast<int>(kept.size()));
    if (is_used[places.size() - 1]) kept.push_back(step);
  }
  return kept;
}

class Translator {
 public:
  explicit Translator(const LoopSpec& spec) : spec_(spec), streams_(spec.values.size()) {}

  std::optional<Translation> run() {
    const std::vector<int> readers = last_readers(spec_);
    std::vector<int> stored_after;
    for (const LoopSpec::Result& result : spec_.results) {
      // A store waits for the last read of what it overwrites.
      stored_after.push_back(
          std::max(result.value, result.overwrites < 0 ? 0 : readers[result.overwrites]));
      if (!is_store(result)) done_.reduced.push_back(0);
    }
    for (int index = 0; index < std::ssize(spec_.values); ++index) {
      const std::optional<Forms> forms = compute(index);
      if (!forms) return std::nullopt;
      values_.push_back(*forms);
      keep_for_reductions(index);
      for (size_t at = 0; at < spec_.results.size(); ++at) {
        if (is_store(spec_.results[at]) && stored_after[at] == index) store(spec_.results[at]);
      }
    }
    done_.formula.steps = without_dead(steps_);
    return std::move(done_);
  }

 private:
  static bool is_store(const LoopSpec::Result& result) {
    return result.kind == LoopSpec::Result::Kind::kStore;
  }

  uint32_t add_stream(int operand) {
    Formula::Stream stream{sizeof(float), true, true, false};
    if (operand != Translation::kTile) {
      const Sizes& strides = spec_.operands[operand].strides;
      const bool along = strides.back() != 0, between = strides.end()[-2] != 0;
      stream = {static_cast<uint8_t>(size_of(spec_.operands[operand].dtype)), along, between,
                along && (between || spec_.shape.end()[-2] == 1)};
    }
    done_.formula.streams.push_back(stream);
    done_.operands.push_back(operand);
    return done_.operands.size() - 1;
  }

  std::optional<Forms> load(int index) {
    const DType dtype = spec_.values[index].dtype;
    const int operand = spec_.values[index].arguments[0];
    const int64_t stride = spec_.operands[operand].strides.back();
    if (stride != 0 && stride != 1) return std::nullopt;
    streams_[index] = add_stream(operand);
    // A narrow element that is the same all along a row is repeated to fill each lane.
    const bool is_widened = stride == 1 && dtype != DType::kF32;
    const Term loaded(steps_, {.opcode = is_widened ? Opcode::kLoadNarrow : Opcode::kLoad,
                               .detail = streams_[index]});
    if (dtype == DType::kBool) {
      const Term byte = is_widened ? loaded : loaded & Term::of_bits(0xff);
      return Forms::of_mask(step(Opcode::kGreaterBits, {byte, 0.0F}));
    }
    return Forms::of_number(dtype == DType::kBF16  ? loaded << 16
                            : dtype == DType::kF16 ? math::unpack_f16(loaded)
                                                   : loaded);
  }

  std::optional<Forms> compute(int index) {
    const LoopSpec::Value& value = spec_.values[index];
    const bool is_flag = value.dtype == DType::kBool, is_16_bit = is_16_bit_float(value.dtype);
    if (!held_as_float(value.dtype)) return std::nullopt;
    if (value.kind == Is::kLoad) return load(index);
    const Forms& first = values_[value.arguments[0]];
    if (value.kind == Is::kApply) {
      const auto number = [&](size_t at) {
        return values_[value.arguments[std::min(at, value.arguments.size() - 1)]].number;
      };
      return apply(value.function, first, number(1), number(2));
    }
    if (is_16_bit && spec_.values[value.arguments[0]].dtype != value.dtype) {
      return Forms::of_number(value.dtype == DType::kBF16 ? math::round_to_bf16(first.number)
                                                          : math::round_to_f16(first.number));
    }
    // A copy takes a step, since a store may overwrite what it copies.
    return is_flag
               ? Forms::of_mask(first.mask)
               : Forms{first.number | first.number, first.mask};  // NOLINT(*-redundant-expression)
  }

  void keep_for_reductions(int index) {
    const LoopSpec::Value& value = spec_.values[index];
    const bool lies_in_memory =
        value.kind == Is::kLoad && value.dtype == DType::kF32 &&
        done_.formula.streams[streams_[index]].steps_along_row &&
        std::ranges::count(spec_.results, index, &LoopSpec::Result::overwrites) == 0;
    auto reduced = done_.reduced.begin();
    for (const LoopSpec::Result& result : spec_.results) {
      if (is_store(result)) continue;
      if (result.value == index) {
        *reduced =
            static_cast<int>(lies_in_memory ? streams_[index] : add_stream(Translation::kTile));
        if (!lies_in_memory) step(Opcode::kStore, {values_[index].number}, *reduced);
      }
      ++reduced;
    }
  }

  void store(const LoopSpec::Result& result) {
    const Forms& value = values_[result.value];
    const DType dtype = spec_.values[result.value].dtype;
    const Term stored = dtype == DType::kBool   ? value.mask & Term::of_bits(1)
                        : dtype == DType::kBF16 ? value.number >> 16
                        : dtype == DType::kF16  ? math::pack_f16(value.number)
                                                : value.number;
    step(Opcode::kStore, {stored}, add_stream(result.operand));
  }

  const LoopSpec& spec_;
  Translation done_;
  Steps steps_;
  std::vector<Forms> values_;
  std::vector<uint32_t> streams_;  // Of each load.
};

}  // namespace

std::optional<Translation> translate(const LoopSpec& spec) { return Translator(spec).run(); }

}  // namespace markstep::kernels::compiled
