// A loop's iteration space, as slabs: the matrices of its last two axes.
#pragma once

#include "backends/cpu/kernels/api/loop.h"

namespace markstep::kernels {

struct Rectangle {
  int64_t first_row, last_row, first_column, last_column;
};

struct Space {
  struct Addressing {
    int64_t bytes, row_stride, column_stride;
    bool is_held_as_stored;
    Sizes outer_strides;
  };

  explicit Space(const LoopSpec& spec)
      : outer_shape(spec.shape.begin(), spec.shape.end() - 2),
        slab_rows(spec.shape.end()[-2]),
        columns(spec.shape.back()) {
    operands.reserve(spec.operands.size());
    for (const auto& [dtype, strides] : spec.operands) {
      operands.push_back({size_of(dtype), strides.end()[-2], strides.back(),
                          held_dtype(dtype) == dtype, Sizes(strides.begin(), strides.end() - 2)});
    }
    for (const LoopSpec::Result& result : spec.results) {
      if (result.kind == LoopSpec::Result::Kind::kStore) continue;
      reductions.push_back(result);
      const Addressing& total = operands[result.operand];
      sums_down_columns |= total.row_stride == 0 && total.column_stride != 0;
    }
  }

  // Calls `body(first, last)` with the area's rows in each slab, counted from the slab's first.
  // Meanwhile `offsets` has where each operand's slab starts, in elements.
  template <class Body>
  void for_each_slab(const Rectangle& area, int64_t* offsets, Body body) const {
    for (int64_t slab = area.first_row / slab_rows; slab * slab_rows < area.last_row; ++slab) {
      std::fill_n(offsets, operands.size(), 0);
      for (int64_t axis = std::ssize(outer_shape) - 1, rest = slab; axis >= 0;
           rest /= outer_shape[axis--]) {
        const int64_t index = rest % outer_shape[axis];
        for (size_t at = 0; at < operands.size(); ++at)
          offsets[at] += index * operands[at].outer_strides[axis];
      }
      body(std::max<int64_t>(area.first_row - slab * slab_rows, 0),
           std::min(area.last_row - slab * slab_rows, slab_rows));
    }
  }

  Sizes outer_shape;
  int64_t slab_rows, columns;
  std::vector<Addressing> operands;
  std::vector<LoopSpec::Result> reductions;
  // Whether some reduction keeps the columns and sums the rows.
  bool sums_down_columns = false;
};

// A reduction's running totals. The sum for element i is at `sums[i]`, and its sum of squares at
// `sums[squares + i]`.
struct Totals {
  double* sums;
  int64_t squares;
};

}  // namespace markstep::kernels
