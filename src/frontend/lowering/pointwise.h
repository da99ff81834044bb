// A pointwise op is one expression. Broadcasting, type promotion and eager's strides are done here,
// once.
#pragma once

#include <initializer_list>

#include "frontend/lowering/lowering.h"
#include "ir/ops/elementwise.h"

namespace markstep::frontend {

constexpr uint32_t bits_of(std::initializer_list<DType> dtypes) {
  uint32_t bits = 0;
  for (const DType dtype : dtypes) bits |= uint32_t{1} << static_cast<int>(dtype);
  return bits;
}

// The set of dtypes that eager's kernel takes, once the operands have been promoted to one.
enum class Takes : uint32_t {
  kBooleans = bits_of({DType::kBool}),
  kIntegers = bits_of({DType::kU8, DType::kI8, DType::kI16, DType::kI32, DType::kI64}),
  kWideUnsigned = bits_of({DType::kU16, DType::kU32, DType::kU64}),
  kFloats = bits_of({DType::kF16, DType::kBF16, DType::kF32, DType::kF64}),
  kComplex = bits_of({DType::kC64, DType::kC128}),
  kComplex32 = bits_of({DType::kC32}),

  kReals = kIntegers | kFloats,
  kInexact = kFloats | kComplex,
  kNumbers = kReals | kComplex | kComplex32,
  kOrdered = kBooleans | kReals | kWideUnsigned,
  kAll = kOrdered | kNumbers,
};

constexpr Takes operator|(Takes a, Takes b) {
  return static_cast<Takes>(static_cast<uint32_t>(a) | static_cast<uint32_t>(b));
}

// How an op departs from plain promotion, as a set of bits.
enum PointwiseOption : uint16_t {
  kIntegersBecomeFloats = 1 << 0,  // Integers and booleans promote to the default dtype.
  kSameDType = 1 << 1,             // Its tensors must all have one dtype.
  kLastMayBeAnyScalar = 1 << 2,    // But the last may have another, if it has no axes.
  kNoBooleanOperand = 1 << 3,
  kNoIntegerOperand = 1 << 4,
  // The expression has several steps. On 16-bit floats it runs in float32, and is rounded once.
  kInOpmath = 1 << 5,
  // The same, but only if the second operand is a single number, which is then not rounded first.
  kKeepsSecondPrecise = 1 << 6,
  // An integer zero in the second operand raises ZeroDivisionError.
  kDividesBySecond = 1 << 7,
  // The result's order of axes follows the other operands' before the first one's.
  kFirstComesLast = 1 << 8,
  kContiguousResult = 1 << 9,
  kResultLikeFirst = 1 << 10,   // The result has the strides that `empty_like` gives.
  kChecksOwnFactors = 1 << 11,  // The expression is also given factors that its dtype cannot hold.
};

// An expression's parameters are the op's arguments. A `Value` is a tensor or a number, converted
// to the promoted dtype. The next three types are for other arguments, and any other type is as for
// `Lowerings::add`.

// A Scalar that takes no part in promotion. It must convert to the promoted dtype.
class Factor {
 public:
  const Number& number() const { return number_; }
  // In the dtype that the expression is computed in.
  Value value() const { return value_of(number_); }
  // Another number that may change from step to step, such as one derived from this one.
  Value value_of(const Number& other) const { return call_->scalar(other, dtype_); }
  Value value_in(DType dtype) const { return value_in(dtype, number_); }
  Value value_in(DType dtype, const Number& other) const { return call_->scalar(other, dtype); }

 private:
  friend class Pointwise;

  Number number_;
  const Call* call_ = nullptr;
  DType dtype_ = DType::kF32;
};
// The same, but it takes part in promotion.
class PromotedFactor : public Factor {};
// A boolean tensor that takes no part in promotion.
struct Condition {
  Value value;
};

// One call of a pointwise op.
class Pointwise {
 public:
  Pointwise(Call& call, Takes takes, unsigned options)
      : call_(call), takes_(takes), options_(options) {}

  // First each argument is looked at. These return false to decline.
  template <class T>
  bool look_at(int index, T& argument) {
    return call_.get(index, argument);
  }
  template <class T>
  bool look_at(int index, std::optional<T>& maybe) {
    return call_.is_absent(index) || look_at(index, maybe.emplace());
  }
  bool look_at(int index, Value& later);
  bool look_at(int index, Condition& later);
  bool look_at(int index, Factor& factor);
  bool look_at(int index, PromotedFactor& factor);

  // Then the dtype and the shape are settled.
  bool promote();

  // Only then is anything recorded, argument by argument.
  template <class T>
  void load(T& /*plain*/) {}
  template <class T>
  void load(std::optional<T>& maybe) {
    if (maybe) load(*maybe);
  }
  void load(Value& value);
  void load(Condition& condition) { condition.value = operands_[next_++].tensor->value(); }

  Outcome finish(Value result) const;
  Outcome finish(const std::pair<Value, Value>& results) const;

 private:
  bool has(PointwiseOption option) const { return (options_ & option) != 0; }
  // The operands that take part in promotion, which follow the condition if there is one.
  std::span<const TensorOrNumber> promoted_operands() const {
    return std::span(operands_).subspan(conditions_);
  }
  bool accepts(const TensorOrNumber& operand) const;
  bool settle_factors();
  Value rounded(Value result) const;
  Dims result_strides() const;

  Call& call_;
  Takes takes_;
  unsigned options_;
  c10::SmallVector<TensorOrNumber, 3> operands_;
  c10::SmallVector<Factor*, 3> factors_;
  c10::SmallVector<Number, 2> promoted_numbers_;
  size_t conditions_ = 0, next_ = 0;
  // What the operands promote to, and what the expression is computed in.
  DType dtype_ = DType::kBool, computed_dtype_ = DType::kBool;
  bool keeps_second_precise_ = false;
  Dims shape_;
};

// An expression gives a value, or a pair of them. It declines by giving an empty value.
template <class Results, class... Parameters>
Lowering pointwise_lowering(Takes takes, Results (*expression)(Parameters...), unsigned options) {
  return [=](Call& call) -> Outcome {
    Pointwise op(call, takes, options);
    std::tuple<std::decay_t<Parameters>...> arguments;
    int index = 0;
    if (!std::apply([&](auto&... each) { return (op.look_at(index++, each) && ...); }, arguments) ||
        !op.promote()) {
      return kDecline;
    }
    std::apply([&](auto&... each) { (op.load(each), ...); }, arguments);
    return op.finish(std::apply(expression, arguments));
  };
}

// `expression` is a function, or a lambda with no captures.
template <class Results, class... Parameters>
void add_pointwise(Lowerings& ops, std::initializer_list<std::string_view> names, Takes takes,
                   Results (*expression)(Parameters...), unsigned options = 0) {
  for (const std::string_view name : names)
    ops.add_raw(std::string(name), pointwise_lowering(takes, expression, options));
}

template <class Lambda>
  requires std::is_class_v<Lambda>
void add_pointwise(Lowerings& ops, std::initializer_list<std::string_view> names, Takes takes,
                   Lambda expression, unsigned options = 0) {
  add_pointwise(ops, names, takes, +expression, options);
}

// For an expression that needs a step in more precision than its operands have.
inline Value in_opmath(Value x) { return cast(x, opmath_dtype(x.dtype())); }

}  // namespace markstep::frontend
