// A pointwise op is one expression. Broadcasting, promotion, eager's strides and the in-place form
// are done here, once.
#pragma once

#include <initializer_list>

#include "frontend/lowering/lowering.h"
#include "ir/ops/elementwise.h"

namespace markstep::frontend {

// The dtypes that an op is lowered for.
enum class Takes : uint8_t {
  kFloats,           // Its tensors are f32.
  kAnyAsFloats,      // Integers and booleans become f32.
  kNumbers,          // f32 or i64.
  kNumbersAndMasks,  // The same, and booleans beside them.
  kAny,              // f32, i64 or bool.
  kMasks,
};

// Which operand's order of axes the result takes, where they differ.
enum class Leads : uint8_t { kFirst, kSecond };

// An expression's parameters are the op's arguments. A `Value` is a tensor or a number that takes
// part in promotion. These two take no part, and any other type is as for `Lowerings::add`.
struct Factor {
  Number number;
  Value value;
};
struct Condition {
  Value value;
};

class Pointwise {
 public:
  Pointwise(Call& call, Takes takes) : call_(call), takes_(takes) {}

  template <class T>
  bool look_at(int index, T& argument) {
    return call_.get(index, argument);
  }
  bool look_at(int index, Value& /*later*/) { return add_operand(index, true); }
  bool look_at(int index, Condition& /*later*/) { return add_operand(index, false); }
  bool look_at(int index, Factor& factor) {
    return call_.get(index, factors_.emplace_back()) && call_.get(index, factor.number);
  }
  bool look_at(int index, std::optional<Factor>& maybe) {
    return call_.is_absent(index) || look_at(index, maybe.emplace());
  }

  // Settles the dtype and the shape. False to decline.
  bool promote(bool in_place);

  template <class T>
  void load(T& /*plain*/) {}
  void load(Value& value);
  void load(Condition& condition) { condition.value = operands_[next_++].first.tensor->value(); }
  void load(Factor& factor) { factor.value = call_.scalar(factor.number, dtype_); }
  void load(std::optional<Factor>& maybe) {
    if (maybe) load(*maybe);
  }

  Outcome finish(Value result, bool in_place, Leads leads) const;

 private:
  bool add_operand(int index, bool promotes);
  Dims result_strides(Leads leads) const;

  Call& call_;
  Takes takes_;
  c10::SmallVector<std::pair<Operand, bool>, 3> operands_;  // And whether each promotes.
  c10::SmallVector<Number, 2> factors_;
  size_t next_ = 0;
  DType dtype_ = DType::kBool;
  Dims shape_;
};

// "add.Tensor" gives "add_.Tensor".
std::string in_place_name(std::string_view name);

// Adds each name and its in-place form. An expression declines by giving no value.
template <class... Parameters>
void add_pointwise(Lowerings& ops, std::initializer_list<std::string_view> names, Takes takes,
                   Value (*expression)(Parameters...), Leads leads = Leads::kFirst) {
  const auto lowering = [=](bool in_place) -> Lowering {
    return [=](Call& call) -> Outcome {
      Pointwise op(call, takes);
      std::tuple<std::decay_t<Parameters>...> arguments;
      int index = 0;
      if (!std::apply([&](auto&... each) { return (op.look_at(index++, each) && ...); },
                      arguments) ||
          !op.promote(in_place)) {
        return kDecline;
      }
      std::apply([&](auto&... each) { (op.load(each), ...); }, arguments);
      return op.finish(std::apply(expression, arguments), in_place, leads);
    };
  };
  for (const std::string_view name : names) {
    ops.add_raw(std::string(name), lowering(false));
    ops.add_raw(in_place_name(name), lowering(true));
  }
}

template <class Lambda>
  requires std::is_class_v<Lambda>
void add_pointwise(Lowerings& ops, std::initializer_list<std::string_view> names, Takes takes,
                   Lambda expression, Leads leads = Leads::kFirst) {
  add_pointwise(ops, names, takes, +expression, leads);
}

}  // namespace markstep::frontend
