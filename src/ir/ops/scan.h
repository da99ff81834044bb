#pragma once

#include "ir/graph.h"
#include "support/function.h"

namespace markstep {

// Running sums or products along an axis, each of which includes its own element. It takes every
// dtype but bool, c32 and the wide unsigned ones, and accumulates in at least the `opmath_dtype`.
struct Scan {
  static constexpr std::string_view kName = "scan";
  static constexpr Trait kTraits = kNoTraits;
  int64_t axis;
  Function function = Function::kAdd;  // Or kMul.

  static constexpr bool takes(DType dtype) {
    return is_arithmetic(dtype) && dtype != DType::kBool && dtype != DType::kC32 &&
           !is_wide_unsigned(dtype);
  }

  auto attrs() const { return std::tie(axis, function); }
  Type infer(InputTypes in) const {
    MS_INVARIANT(axis >= 0 && axis < in[0].rank() && takes(in[0].dtype) &&
                     (function == Function::kAdd || function == Function::kMul),
                 "cannot scan {} along {} with {}", in[0], axis, function);
    return {in[0].dtype, in[0].shape};
  }
};

inline Value cumulative_sum(Value x, int64_t axis) { return emit(Scan{axis}, {x}); }

}  // namespace markstep
