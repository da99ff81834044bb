// A part of one trace, which can be added to later ones without calling its ops again.
#pragma once

#include "runtime/trace.h"

namespace markstep {

class Subgraph {
 public:
  // The nodes that compute `results` from `parameters`. Empty if they read any other tensor.
  // Scalars keep their values, except the random keys in `keys`, for which each replay gives new
  // ones.
  static std::optional<Subgraph> extract(Trace& trace, std::span<const ValueId> parameters,
                                         std::span<const ValueId> results,
                                         std::span<const uint64_t> keys);

  size_t key_count() const { return key_count_; }
  const Type& parameter_type(size_t index) const { return graph_.type(index); }
  std::vector<Value> replay(Trace& trace, std::span<const Value> parameters,
                            std::span<const uint64_t> keys) const;

 private:
  struct Number {
    Element element;
    size_t key;  // Its index among the keys, or their count if it is no key.
  };

  Graph graph_;  // It starts with an input for each parameter.
  std::vector<Number> scalars_;
  size_t key_count_ = 0;
};

}  // namespace markstep
