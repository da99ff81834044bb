// How each primitive is written in StableHLO. A family's file in `ops` adds its own.
#pragma once

#include <typeindex>
#include <unordered_map>

#include "pjrt/hlo/arithmetic.h"
#include "pjrt/hlo/folds.h"
#include "pjrt/hlo/shapes.h"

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
  // `lower` returns an `Hlo`, or one for each result.
  template <class T, class Result>
  void add(Result (*lower)(const T&, const Site&)) {
    table_[typeid(T)] = [lower](const Op& op, const Site& site) {
      return Hlos{lower(*op.as<T>(), site)};
    };
  }

  // Writes a node, given its inputs.
  static Hlos write(const Graph& graph, NodeId node, Builder& builder, Hlos inputs);

 private:
  static const Lowerings& all();

  std::unordered_map<std::type_index, std::function<Hlos(const Op&, const Site&)>> table_;
};

inline Type held_type(const Type& type) { return {held_as(type.dtype), type.shape}; }

// Between a boolean, as it is held, and a predicate.
inline Hlo as_predicate(const Hlo& flags) { return compare("NE", flags, 0); }
inline Hlo as_flags(const Hlo& predicate) { return convert(predicate, DType::kU8); }

void add_attention(Lowerings& all);
void add_elementwise(Lowerings& all);
void add_indexing(Lowerings& all);
void add_movement(Lowerings& all);
void add_pooling(Lowerings& all);
void add_products(Lowerings& all);
void add_random(Lowerings& all);
void add_recurrence(Lowerings& all);
void add_reductions(Lowerings& all);
void add_resizing(Lowerings& all);

}  // namespace markstep::pjrt
