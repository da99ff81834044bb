// Computes Winograd's doubtful results again, as direct sums.
#pragma once

#include <span>

#include "backends/cpu/kernels/conv/implicit_gemm.h"
#include "backends/cpu/kernels/winograd/tiles.h"

namespace markstep::kernels::winograd {

// For the forward pass and the input gradient.
class DirectPixels {
 public:
  DirectPixels(const OrientedConvolution& conv, const Tiling& tiling)
      : conv_(conv), tiling_(tiling), direct_(conv) {}

  // The results lie in these lines, counted through the batch, and at these channels.
  void recompute(std::span<const Doubtful> results, Range lines, Range channels,
                 const ContractionOperands& operands, Scratch& scratch) const;

 private:
  float sum(const float* image, const float* filter, int64_t element) const;

  OrientedConvolution conv_;
  Tiling tiling_;
  ImplicitGemm direct_;
};

// For the filter's gradient.
class DirectWeights {
 public:
  DirectWeights(const ConvolutionSpec& spec, const Tiling& tiling);

  // `doubtful_taps` is [result channel][vector of stacked channels], with a bit for each tap.
  void recompute(std::span<const uint16_t> doubtful_taps, const ContractionOperands& operands,
                 ThreadPool& workers) const;

 private:
  // The weights of one result channel and one tap, at a vector of stacked channels.
  struct WeightVector {
    int64_t out, tap, in;
  };

  Vec sum_over_line(const ContractionOperands& operands, WeightVector weights, int64_t line) const;

  Partitioner partitioner_;
  int64_t images_;  // Of the result.
  Tiling tiling_;
  std::unique_ptr<Contraction> direct_;
};

}  // namespace markstep::kernels::winograd
