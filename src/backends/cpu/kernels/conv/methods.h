// The ways to compute a convolution, beside `Direct`. `convolution.cpp` chooses among them.
#pragma once

#include <memory>

#include "backends/cpu/kernels/api/contraction.h"

namespace markstep::kernels {

// Implicit GEMM, to the filter.
std::unique_ptr<Contraction> make_filter_grad(const ConvolutionSpec& spec);
// Depthwise and other narrow groups, in any direction.
std::unique_ptr<Contraction> make_narrow_groups(const ConvolutionSpec& spec);
// With a sample in each lane, for few channels. Null where direct sums would be about as fast.
std::unique_ptr<Contraction> make_by_samples_if_faster(const ConvolutionSpec& spec);
// Both gradients of a window of one pixel.
std::unique_ptr<Contraction> make_pointwise_grads(const ConvolutionSpec& spec);
bool pointwise_grads_pay(const ConvolutionSpec& spec);

}  // namespace markstep::kernels
