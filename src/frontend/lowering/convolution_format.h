#pragma once

#include "frontend/lowering/call.h"
#include "ir/ops/convolution.h"

namespace markstep::frontend {

// Whether eager's results are channels-last, for a valid convolution and for its gradients.
bool convolves_channels_last(const Tensor& input, const Tensor& filter,
                             const ConvolutionParams& how, bool is_transposed,
                             const Dims& output_padding);

}  // namespace markstep::frontend
