// Copies parts of strided matrices into the forms that the micro-kernel reads.
#pragma once

#include <cstdint>

namespace markstep::kernels {

struct StridedMatrix {
  const float* data;
  int64_t row_stride, column_stride;

  StridedMatrix from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

// Row-major, each row padded with zeros to whole vectors.
void pack_rows(const StridedMatrix& b, int64_t rows, int64_t columns, float* to, int64_t to_stride);

// The same with no padding. It is quick where `b` is column-major.
void copy_rows(const StridedMatrix& b, int64_t rows, int64_t columns, float* to, int64_t to_stride);

// In tiles of `kTileRows` rows, each [columns][kTileRows].
void pack_tiles(const StridedMatrix& a, int64_t rows, int64_t columns, float* to,
                int64_t tile_stride);

}  // namespace markstep::kernels
