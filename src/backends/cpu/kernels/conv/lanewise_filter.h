// Moves the weights of narrow groups between a filter and the order that `PixelRun` has them in.
#pragma once

#include "backends/cpu/kernels/conv/oriented_convolution.h"

namespace markstep::kernels {

// Both use the convolution's filter strides, and return whether all the weights are finite.
bool pack_lanewise(const OrientedConvolution& conv, const float* filter, float* packed,
                   ThreadPool& workers);
bool unpack_lanewise(const OrientedConvolution& conv, const float* packed, float* filter,
                     ThreadPool& workers);

}  // namespace markstep::kernels
