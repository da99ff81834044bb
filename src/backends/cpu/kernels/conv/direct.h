// Convolution as an implicit GEMM, forward or to the image: a row for each pixel, and a depth of
// taps times channels.
#pragma once

#include "backends/cpu/kernels/conv/taps.h"
#include "backends/cpu/kernels/gemm/pack.h"

namespace markstep::kernels {

class Direct final : public RowGemm {
 public:
  explicit Direct(const ConvolutionSpec& spec);

  // Whole lines of the result, counted through the batch, at some of its channels.
  struct Part {
    int64_t first_line, last_line, first_channel, last_channel;
  };

  // Computes some pixels of an ungrouped result on the calling thread, with no hooks. `is_wanted`
  // has a flag for each pixel of the part.
  void run_pixels(const ContractionOperands& operands, const Part& part, const bool* is_wanted,
                  Scratch& scratch) const;

 private:
  BlockRows rows_of(int64_t row_block, Scratch& scratch) const override;
  void pack(const float* filter, int64_t row_block, int64_t group, int64_t first_column,
            int64_t columns, float* panel) const override;

  Flow flow_;
  int64_t tap_length_;
  TapGroups taps_;
};

}  // namespace markstep::kernels
