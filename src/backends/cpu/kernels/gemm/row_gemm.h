// The GEMM driver for a left operand A whose rows can be read in place: linear layers, and a
// convolution's forward pass and input gradient. Only B is packed. Each task completes one block of
// the result, so the prologue and the epilogue run while that block is in the cache.
#pragma once

#include <span>

#include "backends/cpu/kernels/api/contraction.h"
#include "backends/cpu/kernels/gemm/row_blocks.h"
#include "backends/cpu/kernels/gemm/tile.h"

namespace markstep::kernels {

// The rows of the result in one block, and the range of A's rows that they read.
struct BlockRows {
  std::span<const RowGroup> groups;
  int64_t first_read, last_read;
};

class RowGemm : public Contraction {
 public:
  Blocks blocks() const final { return blocks_; }
  void run(const ContractionOperands& operands, ThreadPool& workers) const final;

 protected:
  // A rectangle of one group's B. `result_row` is any row of the result that this B serves.
  struct Slice {
    int64_t result_row, group, first_row, last_row, first_column, columns;
  };

  RowGemm(const RowGemmShape& shape, const Partitioner& partitioner);

  // Computes these rows, at these columns of the one group, on the calling thread.
  void run_part(const float* a, const float* b, float* result, const BlockRows& rows,
                int64_t first_column, int64_t last_column, Scratch& scratch) const;

  virtual BlockRows rows_between(int64_t first, int64_t last, Scratch& scratch) const = 0;
  // Packs the slice with `pack_rows`, into its rows of the panel.
  virtual void pack(const float* b, const Slice& slice, float* panel) const = 0;

 private:
  struct Panel {
    int64_t group, first_column, columns, offset;
  };

  Rows computed_once(const Rows& a, ThreadPool& workers) const;
  void multiply(const float* a, const BlockRows& rows, std::span<const Panel> panels,
                const float* packed, float* result, Scratch& scratch) const;

  RowGemmShape shape_;
  Blocks blocks_;
  std::vector<Panel> panels_;
  Sizes first_panels_;  // Of each block of columns, and the end.
  int64_t packed_size_ = 0, chunk_depth_ = 0;
  bool packs_per_task_ = false;
};

}  // namespace markstep::kernels
