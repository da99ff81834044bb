// The GEMM driver for a left operand A whose rows can be read in place: linear layers, and a
// convolution's forward pass and input gradient. Only B is packed. Each task completes one block of
// the result, so the prologue and the epilogue run while that block is in the cache.
#pragma once

#include <span>

#include "backends/cpu/kernels/api/contraction.h"
#include "backends/cpu/kernels/gemm/tile.h"

namespace markstep::kernels {

// The rows of the result in one block, and the range of A's rows that they read.
struct BlockRows {
  std::span<const RowGroup> groups;
  int64_t first_read, last_read;
};

// Multiply-adds below which a task is not worth handing to another thread.
inline constexpr int64_t kLeastTaskMultiplies = int64_t{1} << 19;

class RowGemm : public Contraction {
 public:
  Blocks blocks() const final { return blocks_; }
  void run(const ContractionOperands& operands, ThreadPool& workers) const final;

 protected:
  struct Shape {
    int64_t depth, columns;
    // The width of A as a dense matrix, which a prologue needs.
    int64_t a_width;
    // A grouped convolution is several independent matmuls, which lie side by side in A and in the
    // result.
    int64_t groups = 1, a_group_stride = 0;
    // Whether each block of rows has a B of its own, or is the only one to read it.
    bool packs_per_task = false;
  };

  // Computes these rows, at these columns of the one group, on the calling thread.
  void run_part(const float* a, const float* b, float* result, const BlockRows& rows,
                int64_t first_column, int64_t last_column, Scratch& scratch) const;

  // Splits the columns into blocks, so that there are enough tasks for all threads.
  void plan(const Shape& shape, Sizes row_edges, int threads);

  virtual BlockRows rows_of(int64_t row_block, Scratch& scratch) const = 0;
  // Packs some columns of a group's B, over the whole depth, with `pack_rows`.
  virtual void pack(const float* b, int64_t row_block, int64_t group, int64_t first_column,
                    int64_t columns, float* panel) const = 0;

 private:
  struct Panel {
    int64_t group, first_column, columns, offset;
  };

  Rows computed_once(const Rows& a, ThreadPool& workers) const;
  void multiply(const float* a, const BlockRows& rows, std::span<const Panel> panels,
                const float* packed, float* result, Scratch& scratch) const;

  Shape shape_{};
  Blocks blocks_;
  std::vector<Panel> panels_;
  Sizes first_panels_;  // Of each block of columns, and the end.
  int64_t packed_size_ = 0, chunk_depth_ = 0;
};

}  // namespace markstep::kernels
