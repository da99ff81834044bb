// How each primitive is written in StableHLO. A family's file in `ops` adds its own.
#pragma once

#include <typeindex>
#include <unordered_map>

#include "backends/pjrt/hlo/arithmetic.h"
#include "backends/pjrt/hlo/folds.h"
#include "backends/pjrt/hlo/shapes.h"
#include "passes/target.h"
#include "support/registry.h"

namespace markstep::pjrt {

// A node that is being written. Dtypes are as `held_as` gives them, but for `input_dtype`.
struct Site {
  Builder& builder;
  Hlos in;
  Type result;        // The first.
  DType input_dtype;  // Of the last input, in the graph.
};

class Lowerings {
 public:
  // `lower` returns an `Hlo`, or one for each result. `support` says what `legalise` must do with a
  // node first. Without it, `lower` takes every node as it is.
  template <class T, class Result>
  void add(Result (*lower)(const T&, const Site&),
           std::type_identity_t<Support (*)(const T&, InputTypes)> support = nullptr) {
    table_[typeid(T)] = {
        [lower](const Op& op, const Site& site) { return Hlos{lower(*op.as<T>(), site)}; },
        [support](const Op& op, InputTypes inputs) {
          return support ? support(*op.as<T>(), inputs) : Support::kNative;
        }};
  }

  // An op with no lowering is decomposed.
  static Support support(const Op& op, InputTypes inputs);

  // Writes a node, given its inputs.
  static Hlos write(const Graph& graph, NodeId node, Builder& builder, Hlos inputs);

 private:
  struct Entry {
    std::function<Hlos(const Op&, const Site&)> lower;
    std::function<Support(const Op&, InputTypes)> support;
  };

  static const Entry* find(const Op& op);

  std::unordered_map<std::type_index, Entry> table_;
};

inline Type held_type(const Type& type) { return {held_as(type.dtype), type.shape}; }

// Between a boolean, as it is held, and a predicate.
inline Hlo as_predicate(const Hlo& flags) { return compare("NE", flags, 0); }
inline Hlo as_flags(const Hlo& predicate) { return convert(predicate, DType::kU8); }

// Each file in `ops` defines one.
using Family = Registration<Lowerings>;

}  // namespace markstep::pjrt
