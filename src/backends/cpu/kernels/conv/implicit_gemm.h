// A convolution's forward pass or input gradient, as an implicit GEMM. A has a row for each pixel,
// and its depth is the taps (the positions in the window) times the channels.
#pragma once

#include "backends/cpu/kernels/conv/taps.h"
#include "backends/cpu/kernels/gemm/pack.h"

namespace markstep::kernels {

class ImplicitGemm final : public RowGemm {
 public:
  explicit ImplicitGemm(const OrientedConvolution& conv);

  // Whole lines of the result, counted through the batch, at some of its channels.
  struct Part {
    int64_t first_line, last_line, first_channel, last_channel;
  };

  // Computes some pixels of an ungrouped result on the calling thread, with no prologue or
  // epilogue. `is_wanted` has a flag for each pixel of the part.
  void run_pixels(const ContractionOperands& operands, const Part& part, const bool* is_wanted,
                  Scratch& scratch) const;

 private:
  BlockRows rows_between(int64_t first, int64_t last, Scratch& scratch) const override;
  void pack(const float* filter, const Slice& slice, float* to) const override;

  OrientedConvolution conv_;
  int64_t tap_length_;
  TapGroups taps_;
};

}  // namespace markstep::kernels
