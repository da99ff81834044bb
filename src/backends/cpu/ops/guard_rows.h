#pragma once

#include "ir/graph.h"

namespace markstep::cpu {

// Passes on flags of wanted rows if leaving the other rows out is safe, and saves more than
// checking that costs. Otherwise it gives all true. Only the `skip_rows` pass makes this op.
//
// The inputs are the vectors of flags, then the values that must be moderate, then float32 divisors
// whose inverses must be, and last float32 numbers whose inverse square roots must be.
struct GuardRows {
  static constexpr std::string_view kName = "guard_rows";
  static constexpr Trait kTraits = kNoTraits;
  Dims row_costs;  // For each vector of flags, the multiply-adds that a false one saves.
  int64_t moderate_count, divisor_count;

  auto attrs() const { return std::tie(row_costs, moderate_count, divisor_count); }
  static std::string label() { return std::string(kName); }
  Types infer(InputTypes in) const {
    Types flags;
    for (size_t input = 0; input < row_costs.size(); ++input)
      flags.push_back({DType::kBool, in[input].shape});
    return flags;
  }
};

}  // namespace markstep::cpu
