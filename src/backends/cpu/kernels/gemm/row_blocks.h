// Chooses the blocks of the result that `RowGemm`'s tasks compute.
#pragma once

#include "backends/cpu/kernels/api/partitioner.h"
#include "backends/cpu/kernels/api/precision.h"

namespace markstep::kernels {

struct RowGemmShape {
  // The result's rows are those of some matrices or images. A block has part of one, in multiples
  // of `row_unit`. With `joins_matrices` it may have several whole ones instead.
  int64_t matrices, matrix_rows, row_unit;
  bool joins_matrices;
  int64_t depth, columns;
  // A as a dense matrix, which is how a prologue computes it.
  int64_t a_height, a_width;
  // A grouped convolution is several independent matmuls, which lie side by side in A and in the
  // result.
  int64_t groups = 1, a_group_stride = 0;
  bool each_matrix_has_own_b = false;
  Precision precision = {};
  bool may_skip_rows = false;

  int64_t rows() const { return matrices * matrix_rows; }
  int64_t all_columns() const { return groups * columns; }
};

struct RowBlocks {
  Sizes row_edges;
  int64_t panel_width, column_blocks;
  // The depth is multiplied a chunk at a time, so that a block's part of A stays in the cache.
  int64_t chunk_depth;
  // Whether each task packs its own columns of B, a chunk of a panel at a time. Otherwise all of B
  // is packed first.
  bool packs_per_task;
};

RowBlocks choose_row_blocks(const RowGemmShape& shape, const Partitioner& partitioner);

}  // namespace markstep::kernels
