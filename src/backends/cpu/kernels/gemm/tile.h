// The GEMM micro-kernel: a tile of the result stays in registers while rows of A, read an element
// at a time, meet a panel of B, read a vector at a time.
#pragma once

#include <span>

#include "backends/cpu/kernels/simd.h"

namespace markstep::kernels {

inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = kAccumulators / kTileRows;
// With 12 accumulators, 4 x 3 fits too, and suits widths such as 24.
inline constexpr int kMostTileVectors = std::max(kTileVectors, 3);

// The width of the panels that a B of this many columns is cut into.
inline int64_t panel_width(int64_t columns) {
  const int64_t vectors = ceil_div(columns, kLanes);
  const bool by_threes = vectors % kTileVectors != 0 && vectors % 3 == 0;
  return int64_t{kLanes} * (by_threes ? 3 : kTileVectors);
}

// A stretch of the depth that is adjacent in each row of A. A convolution has one for each row of
// its window, and leaves out those that would read padding.
struct Segment {
  int64_t a_offset, b_row, length;
};

// Rows of A and of the result, anywhere in memory, that share their segments.
struct RowGroup {
  const int64_t *a_rows, *c_rows;
  int64_t count;
  std::span<const Segment> segments;
};

// The part of the result under one panel.
struct Target {
  float* c;
  int64_t columns;
  bool accumulate;
};

// A is read in place. The panel's rows are its columns, padded to whole vectors.
void multiply_rows(const float* a, const RowGroup& group, const float* panel, const Target& target);

// Operands that were both copied into scratch memory.
struct Packed {
  // In tiles, each [depth][kTileRows].
  const float* a;
  int64_t a_tile_stride, rows, depth;
  const float* b;
  int64_t b_stride;
};

void multiply_packed(const Packed& operands, const Target& target, int64_t c_stride);

// Operands that both have a row for each step of the depth, and are already in the cache. B's rows
// are read in whole vectors.
struct Paired {
  const float* a;
  int64_t a_stride, rows, depth;
  const float* b;
  int64_t b_stride;
};

// The transpose of A times B, which may be of any width.
void multiply_paired(const Paired& operands, const Target& target, int64_t c_stride);

}  // namespace markstep::kernels
