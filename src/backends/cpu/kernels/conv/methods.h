// The ways to compute a convolution, beside `ImplicitGemm`. `convolution.cpp` chooses among them.
#pragma once

#include <memory>

#include "backends/cpu/kernels/api/contraction.h"

namespace markstep::kernels {

// The filter's gradient, as an implicit GEMM.
std::unique_ptr<Contraction> make_filter_grad(const ConvolutionSpec& spec);
// Depthwise and other narrow groups, in any direction.
std::unique_ptr<Contraction> make_narrow_groups(const ConvolutionSpec& spec);
// For few channels: each SIMD lane holds one sample. Returns null where the implicit GEMM would be
// about as fast.
std::unique_ptr<Contraction> make_by_samples_if_faster(const ConvolutionSpec& spec);
// Both gradients of a 1x1 convolution.
std::unique_ptr<Contraction> make_pointwise_grads(const ConvolutionSpec& spec);
bool pointwise_grads_pay(const ConvolutionSpec& spec);

}  // namespace markstep::kernels
