// The inner loops for groups no wider than a vector. Lane l meets the lanes l ^ r of its group, for
// each turn r below the group's width, so no lane is wasted and no element is broadcast. A
// depthwise convolution has the one turn.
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
// Adds to the gradient of each weight: its source, times `written` as it was going forward.
void correlate_run(const PixelRun& run, const float* written, float* weights);

}  // namespace markstep::kernels
