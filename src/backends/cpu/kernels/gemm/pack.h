// Copies parts of strided matrices into the forms that the micro-kernel reads.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels/api/partitioner.h"
#include "backends/cpu/kernels/elements.h"

namespace markstep::kernels {

struct StridedMatrix {
  const float* data;
  int64_t row_stride, column_stride;

  StridedMatrix from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

// A strided matrix of any dtype that `Elements` takes.
struct TypedMatrix {
  TypedMatrix(Elements elements, int64_t row_stride, int64_t column_stride)
      : elements(elements), row_stride(row_stride), column_stride(column_stride) {}
  // NOLINTNEXTLINE(*-explicit-constructor)
  TypedMatrix(const StridedMatrix& floats)
      : TypedMatrix(floats.data, floats.row_stride, floats.column_stride) {}

  Elements row(int64_t index) const {
    return elements + (picked_rows != nullptr ? picked_rows[index] : index) * row_stride;
  }
  TypedMatrix from(int64_t row, int64_t column) const {
    TypedMatrix rest = *this;
    rest.elements = elements + column * column_stride;
    if (picked_rows != nullptr) {
      rest.picked_rows += row;
    } else {
      rest.elements = rest.elements + row * row_stride;
    }
    return rest;
  }

  Elements elements;
  int64_t row_stride, column_stride;
  const int64_t* picked_rows = nullptr;  // If this is set, the matrix has only these rows.
};

// The work for each element of an operand that comes from beyond L2: to read it in order, and to
// pack it. They are estimates, which only weigh one shape of block against another.
inline constexpr Work kStreaming = Work::multiply_adds(12), kPacking = Work::multiply_adds(24);

// Shares the packing of some panels among the threads, by calling `body(panel, first, last)` for
// ranges of their rows. A range starts at a multiple of `kSliceRows`.
inline constexpr int64_t kSliceRows = 16;
void for_each_panel_slice(ThreadPool& workers, int64_t panels, int64_t depth, int64_t row_elements,
                          c10::function_ref<void(int64_t, int64_t, int64_t)> body);

// Row-major, each row padded with zeros to whole vectors.
void pack_rows(const StridedMatrix& b, int64_t rows, int64_t columns, float* to, int64_t to_stride);

// The same with no padding. It is quick where `b` is column-major.
void copy_rows(const StridedMatrix& b, int64_t rows, int64_t columns, float* to, int64_t to_stride);

// In tiles of `kTileRows` rows, each [columns][kTileRows].
void pack_tiles(const StridedMatrix& a, int64_t rows, int64_t columns, float* to,
                int64_t tile_stride);

// These two give words. Where a word is a pair and one element is left over, its partner is zero.

// As `pack_rows`. A pair holds the elements of two rows, so there are half as many packed rows.
void pack_words(const TypedMatrix& b, const Precision& precision, int64_t rows, int64_t columns,
                float* to, int64_t to_stride);
// Adjacent elements, which stay in their order. Floats may be packed where they lie.
void pack_run(Elements from, const Precision& precision, int64_t count, float* to);

}  // namespace markstep::kernels
