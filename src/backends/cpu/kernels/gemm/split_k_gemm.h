// The GEMM driver for a transposed left operand A, as in weight gradients. Their result is small,
// and their depth (the axis that is summed over, or K) is the whole batch. Tasks pack both operands
// a chunk at a time. If the result alone gives too few tasks, the depth is split too, and the
// partial sums are added in a fixed order.
#pragma once

#include "backends/cpu/kernels/api/contraction.h"
#include "backends/cpu/kernels/gemm/pack.h"

namespace markstep::kernels {

class SplitKGemm : public Contraction {
 public:
  int64_t task_count() const final {
    return (std::ssize(depth_edges_) - 1) * shape_.batch * blocks_.count();
  }
  void run(const ContractionOperands& operands, ThreadPool& workers) const final;

 protected:
  struct Shape {
    int64_t batch, rows, columns, depth;
    std::array<int64_t, 3> a_strides;  // Batch, row, depth.
  };
  // A rectangle of one B of the batch.
  struct Strip {
    int64_t batch, first_row, rows, first_column, columns;
  };

  SplitKGemm(const Shape& shape, const Partitioner& partitioner);

  // As `pack_rows`, but may write up to a vector beyond each row.
  virtual void pack(const float* b, const Strip& strip, float* to, int64_t to_stride,
                    Scratch& scratch) const = 0;

 private:
  void run_task(const float* a, const float* b, float* result, int64_t task, int64_t part,
                Scratch& scratch) const;

  Shape shape_;
  Blocks blocks_;
  Sizes depth_edges_;
  int64_t chunk_depth_;
};

}  // namespace markstep::kernels
