#pragma once

#include "ir/graph.h"

namespace markstep {

// (key: i64, chance: f32) -> booleans, each true with that chance. Element i, counted in row-major
// order, depends on the key and on i alone, so any schedule or thread count draws the same.
struct Bernoulli {
  static constexpr std::string_view kName = "bernoulli";
  static constexpr Trait kTraits = kNoTraits;
  Dims shape;

  auto attrs() const { return std::tie(shape); }
  std::string label() const { return std::string(kName); }
  Type infer(InputTypes in) const {
    MS_INVARIANT(in[0] == Type{DType::kI64} && in[1] == Type{DType::kF32},
                 "bernoulli: needs a key and a chance, not {} and {}", in[0], in[1]);
    return {DType::kBool, shape};
  }
};

}  // namespace markstep
