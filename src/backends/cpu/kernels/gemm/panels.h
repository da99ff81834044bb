// A whole B, packed once, for a kernel that multiplies many small blocks of rows by it.
#pragma once

#include "backends/cpu/kernels/gemm/pack.h"
#include "backends/cpu/kernels/gemm/tile.h"

namespace markstep::kernels {

class Panels {
 public:
  static constexpr int64_t kWidth = int64_t{kTileVectors} * kLanes;

  Panels(int64_t depth, int64_t columns, Scratch& scratch)
      : depth_(depth),
        columns_(columns),
        data_(scratch.take<float>(depth * round_up(columns, kLanes))) {}

  // Ranges of columns start at a multiple of `kWidth`.
  void pack(const StridedMatrix& b, int64_t first, int64_t last) const {
    for (; first < last; first += kWidth) {
      const int64_t count = std::min(kWidth, columns_ - first);
      pack_rows(b.from(0, first), depth_, count, data_ + first * depth_, round_up(count, kLanes));
    }
  }
  void pack(const StridedMatrix& b) const { pack(b, 0, columns_); }

  // Computes the panels that hold columns [first, last), over the first `depth` of B's rows.
  void multiply(const float* a, RowGroup rows, int64_t depth, float* c, int64_t first, int64_t last,
                bool accumulate = false) const {
    const Segment segment{0, 0, depth};
    rows.segments = {&segment, 1};
    for (; first < last; first += kWidth) {
      multiply_rows(a, rows, data_ + first * depth_,
                    {c + first, std::min(kWidth, columns_ - first), accumulate});
    }
  }

 private:
  int64_t depth_, columns_;
  float* data_;
};

// The offsets of evenly spaced rows.
inline const int64_t* spaced_rows(int64_t count, int64_t stride, Scratch& scratch) {
  auto* rows = scratch.take<int64_t>(count);
  for (int64_t row = 0; row < count; ++row) rows[row] = row * stride;
  return rows;
}

}  // namespace markstep::kernels
