// The `dim` and `keepdim` arguments of a reduction.
#pragma once

#include <algorithm>

#include "frontend/lowering/call.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/views.h"

namespace markstep::frontend {

struct ReducedAxes {
  // With no dims, all axes are reduced. There is no result if a dim is out of range or repeated.
  static std::optional<ReducedAxes> of(const Tensor& self, const std::optional<Dims>& dims,
                                       bool keeps_axes) {
    ReducedAxes all{dims && !dims->empty() ? *dims : identity_order(self.rank())};
    // A tensor with no axes takes the dims of a vector.
    for (int64_t& axis : all.axes)
      axis = axis_of(axis, std::max<int64_t>(self.rank(), 1)).value_or(-1);
    std::ranges::sort(all.axes);
    if (std::ranges::count(all.axes, -1) != 0 ||
        std::ranges::adjacent_find(all.axes) != all.axes.end()) {
      return std::nullopt;
    }
    if (self.rank() == 0) all.axes.clear();
    for (int64_t axis = 0; axis < self.rank(); ++axis) {
      const bool is_reduced = std::ranges::binary_search(all.axes, axis);
      if (keeps_axes || !is_reduced) all.shape.push_back(is_reduced ? 1 : self.shape()[axis]);
    }
    return all;
  }

  Result result(Value reduced, DType dtype) const {
    return contiguous(reshape(cast(reduced, dtype), shape));
  }
  Result result(Value reduced) const { return result(reduced, reduced.dtype()); }

  Dims axes;
  Dims shape = {};  // Of the result.
};

// For an op that takes at most one dim.
inline std::optional<Dims> as_dims(std::optional<int64_t> dim) {
  return dim ? std::optional(Dims{*dim}) : std::nullopt;
}

}  // namespace markstep::frontend
