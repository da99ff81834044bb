// All that the back end sees of the kernels. They are built once for each instruction set, as a
// module of their own, so that no code for a newer CPU can reach an older one through the linker.
#pragma once

#include <memory>

#include "backends/cpu/kernels/api/attention.h"
#include "backends/cpu/kernels/api/contraction.h"
#include "backends/cpu/kernels/api/loop.h"
#include "backends/cpu/kernels/api/recurrence.h"

namespace markstep::kernels {

// Strides count elements.
struct CopySpec {
  int64_t element_bytes;
  Sizes shape, from_strides, to_strides;
};

// Both images are dense and channels-last.
struct PoolSpec {
  int64_t batch;
  ImageSize image, pooled;
  Window rows, columns;
};

// For each position along an axis of the result, the image's positions that it sums.
struct Term {
  int64_t source;
  float weight;
};
using Blend = std::vector<std::vector<Term>>;

// Both images are dense and channels-last.
struct ResampleSpec {
  int64_t batch;
  ImageSize image;
  Blend rows, columns;
};

// Dense and row-major.
struct Matrix {
  int64_t rows, columns;
};

struct Kernels {
  const char* instruction_set;
  int lanes;

  std::unique_ptr<Loop> (*loop)(const LoopSpec&);
  std::unique_ptr<Contraction> (*matmul)(const MatmulSpec&);
  std::unique_ptr<Contraction> (*convolution)(const ConvolutionSpec&);
  // Whether `Direction::kBothGrads` is built for this shape, and beats two sweeps.
  bool (*sweeps_both_grads)(const ConvolutionSpec&);

  void (*copy)(const CopySpec&, const std::byte* from, std::byte* to, ThreadPool&);

  void (*max_pool)(const PoolSpec&, const float* image, float* pooled, int32_t* places,
                   ThreadPool&);
  void (*max_pool_grad)(const PoolSpec&, const float* pooled, const int32_t* places, float* image,
                        ThreadPool&);
  void (*resample)(const ResampleSpec&, const float* image, float* result, ThreadPool&);

  void (*softmax_totals)(Matrix, const float* x, float* maxima, float* sums, ThreadPool&);

  void (*attend)(const AttentionSpec&, const AttentionInputs&, float* result, float* totals,
                 ThreadPool&);
  void (*attend_backward)(const AttentionSpec&, const AttentionInputs&, const AttentionOutputs&,
                          const AttentionGrads&, ThreadPool&);

  void (*recur)(const RecurrenceSpec&, const RecurrenceForward&, ThreadPool&);
  void (*recur_backward)(const RecurrenceSpec&, const RecurrenceBackward&, ThreadPool&);

  // These skip an index that is out of range.
  void (*pick)(Matrix, const float* x, const int64_t* columns, float* picked);
  void (*place)(Matrix, const float* values, const int64_t* columns, float* x, ThreadPool&);
  void (*take_rows)(Matrix table_size, const float* table, int64_t count, const int64_t* rows,
                    float* taken, ThreadPool&);
  void (*add_rows)(Matrix table_size, const float* values, int64_t count, const int64_t* rows,
                   float* table, ThreadPool&);

  void (*bernoulli)(uint64_t key, float chance, int64_t count, uint8_t* drawn, ThreadPool&);

  // Runs multiply-adds on registers alone, to measure the peak. Returns the operations done.
  double (*spin_multiply_adds)(int64_t rounds);
};

}  // namespace markstep::kernels
