// An op is a plain struct that states only what is its own:
//
//   kName, kTraits    how it prints; what passes may assume
//   attrs()           a tuple of its fields, from which hashing, equality and printing follow
//   infer(inputs)     its result type or types; it also checks the inputs
//   view(...)         for a view, how it changes the addressing of its first input
//   decompose(inputs) its results, computed by simpler ops, for a back end with no kernel for it
//
// `Op` holds any such struct.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <functional>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <typeindex>
#include <utility>

#include "ir/value.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace markstep {

enum Trait : uint8_t {
  kNoTraits = 0,
  kSource = 1,       // Given to the program, not computed by it.
  kView = 2,         // Addresses its first input anew, and moves no data.
  kElementwise = 4,  // Its inputs broadcast against each other, as in NumPy.
  kReduction = 8,    // Keeps the reduced axes, with size 1.
  kFallible = 16,    // May raise for some values.
  kStarts = 32,      // Sets off work elsewhere, so it runs as early as it can.
  kWaits = 64,       // Waits for such work, so it runs as late as it can.
  // It is not elementwise, but it decomposes into views and elementwise ops alone. Computing its
  // result again costs less than storing it.
  kCheapToRecompute = 128,
};

using Types = c10::SmallVector<Type, 2>;

// The types of a node's inputs.
class InputTypes {
 public:
  explicit InputTypes(std::span<const Type* const> types) : types_(types) {}
  const Type& operator[](size_t index) const {
    MS_INVARIANT(index < types_.size(), "an op lacks input {}", index);
    return *types_[index];
  }
  size_t size() const { return types_.size(); }
  bool has_16_bit_floats() const {
    return std::ranges::any_of(types_,
                               [](const Type* type) { return is_16_bit_float(type->dtype); });
  }

 private:
  std::span<const Type* const> types_;
};

template <class T>
uint64_t hash_of(const T& value) {
  uint64_t hash = 1;
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    hash = static_cast<uint64_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    hash = std::bit_cast<uint64_t>(value);
  } else if constexpr (requires { value.hash(); }) {
    hash = value.hash();
  } else if constexpr (std::ranges::range<T>) {
    for (const auto& item : value) hash = hash_combine(hash, hash_of(item));
  } else {
    std::apply([&](const auto&... fields) { ((hash = hash_combine(hash, hash_of(fields))), ...); },
               value.attrs());
  }
  return hash;
}

class Op {
 public:
  template <class T>
    requires requires { T::kName; }
  Op(T op) : self_(std::make_shared<const Model<T>>(std::move(op))) {}  // NOLINT(*-explicit-*)

  template <class T>
  const T* as() const {
    return self_->kind == &kKind<T> ? &static_cast<const Model<T>&>(*self_).op : nullptr;
  }
  std::type_index type() const { return *self_->kind->type; }
  bool is(Trait trait) const { return (self_->kind->traits & trait) != 0; }
  uint64_t hash() const { return self_->hash; }

  std::string name() const { return self_->name(); }
  std::string attributes() const { return self_->attributes(); }
  Types infer(InputTypes inputs) const { return self_->infer(inputs); }
  // Turns `access` to `x` into the access to the result. False if no strides can express it.
  bool view(const Type& x, std::span<const ValueId> inputs, Access& access) const {
    return self_->view(x, inputs, access);
  }

  // Adds nodes to the inputs' graph. An op that has no decomposition gives no values.
  Values decompose(Graph& graph, const Values& inputs) const {
    return self_->decompose(graph, inputs);
  }

  bool operator==(const Op& other) const {
    return self_ == other.self_ ||
           (self_->kind == other.self_->kind && self_->equals(*other.self_));
  }

 private:
  struct Kind {
    const std::type_info* type;
    Trait traits;
  };

  template <class T>
  static constexpr Kind kKind{&typeid(T), T::kTraits};

  struct Concept {
    Concept(const Kind* kind, uint64_t hash) : kind(kind), hash(hash) {}
    Concept(const Concept&) = delete;
    Concept& operator=(const Concept&) = delete;
    virtual ~Concept() = default;
    virtual std::string name() const = 0;
    virtual std::string attributes() const = 0;
    virtual Types infer(InputTypes inputs) const = 0;
    virtual bool view(const Type& x, std::span<const ValueId> inputs, Access& access) const = 0;
    virtual Values decompose(Graph& graph, const Values& inputs) const = 0;
    virtual bool equals(const Concept& other) const = 0;

    const Kind* kind;
    uint64_t hash;
  };

  template <class T>
  struct Model final : Concept {
    static constexpr uint64_t name_hash() {
      uint64_t hash = 0;
      for (const char letter : T::kName) hash = hash_combine(hash, letter);
      return hash;
    }
    static constexpr uint64_t kNameHash = name_hash();
    // An op with `label()` is named by its attributes.
    static constexpr bool kLabelled = requires(const T& op) { op.label(); };

    explicit Model(T given)
        : Concept(&kKind<T>, hash_combine(kNameHash, hash_of(given))), op(std::move(given)) {}

    std::string name() const override {
      if constexpr (kLabelled) return op.label();
      return std::string(T::kName);
    }
    std::string attributes() const override {
      std::string all;
      if constexpr (!kLabelled) {
        std::apply([&](const auto&... fields) { ((all += text(" {}", fields)), ...); }, op.attrs());
      }
      return all;
    }
    Types infer(InputTypes inputs) const override { return {op.infer(inputs)}; }
    bool view(const Type& x, std::span<const ValueId> inputs, Access& access) const override {
      if constexpr (T::kTraits == kView) return op.view(x, inputs, access);
      return false;
    }
    Values decompose(Graph& graph, const Values& inputs) const override {
      if constexpr (requires { op.decompose(inputs); }) return {op.decompose(inputs)};
      // An op with no inputs needs to be told the graph.
      if constexpr (requires { op.decompose(graph); }) return {op.decompose(graph)};
      return {};
    }
    bool equals(const Concept& other) const override {
      return op.attrs() == static_cast<const Model&>(other).op.attrs();
    }

    T op;
  };

  std::shared_ptr<const Concept> self_;
};

}  // namespace markstep
