// Average pools. With `kGrad`, an op takes the gradient of the pool's result and gives that of its
// input. Either way, `sizes` are the spatial sizes of what the op gives.
#pragma once

#include "ir/ops/windows.h"

namespace markstep {

// An average of integers is rounded towards zero.
template <bool kGrad>
struct AveragePoolOp {
  static constexpr std::string_view kName = kGrad ? "average_pool_grad" : "average_pool";
  static constexpr Trait kTraits = kNoTraits;
  Windows windows;
  Dims sizes;
  bool counts_padding = true;
  int64_t divisor = 0;  // If it is 0, each sum is divided by its number of terms.

  auto attrs() const { return std::tie(windows, sizes, counts_padding, divisor); }
  Type infer(InputTypes in) const { return resized(in[0], sizes); }
  Value decompose(const Values& in) const;
};

// The windows divide each axis as evenly as they can, and overlap where it does not divide.
template <bool kGrad>
struct AdaptivePoolOp {
  static constexpr std::string_view kName = kGrad ? "adaptive_pool_grad" : "adaptive_pool";
  static constexpr Trait kTraits = kNoTraits;
  Dims sizes;

  auto attrs() const { return std::tie(sizes); }
  Type infer(InputTypes in) const { return resized(in[0], sizes); }
  Value decompose(const Values& in) const;
};

using AveragePool = AveragePoolOp<false>;
using AveragePoolGrad = AveragePoolOp<true>;
using AdaptivePool = AdaptivePoolOp<false>;
using AdaptivePoolGrad = AdaptivePoolOp<true>;

}  // namespace markstep
