// Reductions that are short formulas over the primitive ones. They keep the reduced axes. Each is
// one node so that a back end can run it without storing the terms of its formula.
#pragma once

#include "ir/ops/reductions.h"

namespace markstep {

// The p-norm of floats or of complex numbers. Order 0 counts the elements that are not zero.
struct VectorNorm {
  static constexpr std::string_view kName = "vector_norm";
  static constexpr Trait kTraits = kReduction;
  Dims axes;
  double order;

  // The order is compared by its bits, so that a NaN equals itself.
  auto attrs() const { return std::tuple(axes, std::bit_cast<uint64_t>(order)); }
  std::string label() const { return text("{} {} {}", kName, axes, order); }
  Type infer(InputTypes in) const { return reduced({real_dtype(in[0].dtype), in[0].shape}, axes); }
  Value decompose(const Values& in) const;
};

// The standard deviation of floats. Its squares are divided by their count less `correction`,
// which must leave a positive number.
struct StandardDeviation {
  static constexpr std::string_view kName = "standard_deviation";
  static constexpr Trait kTraits = kReduction;
  Dims axes;
  double correction;

  auto attrs() const { return std::tie(axes, correction); }
  Type infer(InputTypes in) const { return reduced(in[0], axes); }
  Value decompose(const Values& in) const;
};

}  // namespace markstep
