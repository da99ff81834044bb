#include <ATen/ops/convolution.h>

#include "frontend/autograd/overrides.h"

namespace markstep::frontend {
namespace {

// PyTorch's tracer records `_convolution`. That is `convolution` with four settings for cuDNN, so
// a traced model can run on our kernels too.
at::Tensor traced_convolution(const at::Tensor& input, const at::Tensor& weight,
                              const std::optional<at::Tensor>& bias, at::IntArrayRef stride,
                              at::IntArrayRef padding, at::IntArrayRef dilation, bool is_transposed,
                              at::IntArrayRef output_padding, int64_t groups, bool /*benchmark*/,
                              bool /*deterministic*/, bool /*cudnn_enabled*/, bool /*allow_tf32*/) {
  return at::convolution(input, weight, bias, stride, padding, dilation, is_transposed,
                         output_padding, groups);
}

}  // namespace

void register_convolution(torch::Library& device) {
  device.impl("_convolution", traced_convolution);
}

}  // namespace markstep::frontend
