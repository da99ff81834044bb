// The inner loops for groups that fit in one SIMD vector. Lane l is multiplied with lane l ^ r, for
// each turn r below the group's width. That pairs every two channels of a group, wastes no lane and
// needs no broadcast. A depthwise convolution has just one turn.
#pragma once

#include <span>

#include "backends/cpu/kernels/simd.h"

namespace markstep::kernels {

// Pixels of one written line that use the same taps. Sources may be read a vector beyond their end.
struct PixelRun {
  struct Tap {
    const float* source;  // For the first pixel.
    int64_t weights;      // Where its turns start, among those of one vector of channels.
  };

  std::span<const Tap> taps;
  int64_t count, source_step, written_step;
  int64_t channels, group_width;
  // Weights are [vector of channels][tap][turn][lane]. That of turn r and lane l takes the read
  // channel l to the written channel l ^ r.
  int64_t weights_per_vector;
};

void filter_run(const PixelRun& run, const float* weights, float* written);
// Adds to each weight's gradient the product of its source pixel and the pixel of `written`.
void correlate_run(const PixelRun& run, const float* written, float* weights);

}  // namespace markstep::kernels
