#pragma once

#include "ir/ops/convolution.h"

namespace markstep::cpu {

// (the output's gradient, filter, input) -> the input's gradient, and then the filter's. Only the
// `pair` pass makes this op.
struct ConvolutionGrads {
  static constexpr std::string_view kName = "conv_grads";
  static constexpr Trait kTraits = kNoTraits;
  ConvolutionParams how;

  auto attrs() const { return std::tie(how); }
  Types infer(InputTypes in) const {
    MS_INVARIANT(how.output_shape(in[2].shape, in[1].shape) == in[0].shape,
                 "{}: {} does not come from {}", kName, in[0], in[2]);
    return {{in[2].dtype, in[2].shape}, {in[1].dtype, in[1].shape}};
  }
};

}  // namespace markstep::cpu
