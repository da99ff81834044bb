// Pools over the spatial axes, in any real dtype. Each op names the spatial `sizes` of its result,
// because a pool's last window may hang over the edge of its input.
#pragma once

#include "ir/ops/windows.h"

namespace markstep {

// Gives each window's maximum, and then its i32 index among the flattened spatial axes. The first
// of equal elements wins, and so does the last NaN.
struct MaxPool {
  static constexpr std::string_view kName = "max_pool";
  static constexpr Trait kTraits = kNoTraits;
  Windows windows;
  Dims sizes;

  auto attrs() const { return std::tie(windows, sizes); }
  Types infer(InputTypes in) const {
    const Type maxima = resized(in[0], sizes);
    return {maxima, {DType::kI32, maxima.shape}};
  }
};

// (the maxima's gradient, their indices) -> the input's gradient, with each gradient added at its
// index. An index that is out of range is skipped. The windows only tell a kernel where to look
// first.
struct MaxPoolGrad {
  static constexpr std::string_view kName = "max_pool_grad";
  static constexpr Trait kTraits = kNoTraits;
  Windows windows;
  Dims sizes;

  auto attrs() const { return std::tie(windows, sizes); }
  Type infer(InputTypes in) const {
    MS_INVARIANT(in[1].dtype == DType::kI32 && in[1].shape == in[0].shape,
                 "{}: {} are not the indices of {}", kName, in[1], in[0]);
    return resized(in[0], sizes);
  }
  Value decompose(const Values& in) const;
};

// Gives each window's sum. With `kGrad`, it adds each element over its window instead.
template <bool kGrad>
struct SumPoolOp {
  static constexpr std::string_view kName = kGrad ? "sum_pool_grad" : "sum_pool";
  static constexpr Trait kTraits = kNoTraits;
  Windows windows;
  Dims sizes;

  auto attrs() const { return std::tie(windows, sizes); }
  Type infer(InputTypes in) const { return resized(in[0], sizes); }
};

using SumPool = SumPoolOp<false>;
using SumPoolGrad = SumPoolOp<true>;

}  // namespace markstep
