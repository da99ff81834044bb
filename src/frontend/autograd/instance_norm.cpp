// PyTorch's instance norm is a batch norm that merges the samples with the channels, and so cannot
// work on channels-last images. A group norm with a group for each channel can.
#include <ATen/core/Tensor.h>
#include <ATen/ops/instance_norm_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/native_group_norm.h>

#include "frontend/autograd/overrides.h"

namespace markstep::frontend {
namespace {

using MaybeTensor = std::optional<at::Tensor>;

bool is_given(const MaybeTensor& tensor) { return tensor && tensor->defined(); }

bool has_plain_affine(const at::Tensor& input, const MaybeTensor& weight, const MaybeTensor& bias) {
  if (!is_given(weight) && !is_given(bias)) return are_plain(input);
  if (!weight || !bias || !are_plain({input, *weight, *bias})) return false;
  const bool is_mixed =
      weight->scalar_type() == c10::kFloat && c10::isReducedFloatingType(input.scalar_type());
  return (weight->dtype() == input.dtype() || is_mixed) && bias->dtype() == weight->dtype() &&
         weight->sizes() == input.sizes().slice(1, 1) && bias->sizes() == weight->sizes();
}

at::Tensor instance_norm_by_groups(const at::Tensor& input, const MaybeTensor& weight,
                                   const MaybeTensor& bias, const MaybeTensor& running_mean,
                                   const MaybeTensor& running_variance, bool uses_own_statistics,
                                   double momentum, double epsilon, bool allows_cudnn) {
  if (!uses_own_statistics || is_given(running_mean) || is_given(running_variance) ||
      !(epsilon > 0) || input.dim() < 3 || !input.is_floating_point() ||
      !has_plain_affine(input, weight, bias)) {
    return at::compositeimplicitautograd::instance_norm(input, weight, bias, running_mean,
                                                        running_variance, uses_own_statistics,
                                                        momentum, epsilon, allows_cudnn);
  }
  const int64_t samples = input.size(0), channels = input.size(1);
  return std::get<0>(at::native_group_norm(input.contiguous(), weight, bias, samples, channels,
                                           input.numel() / (samples * channels), channels,
                                           epsilon));
}

}  // namespace

void register_instance_norm(torch::Library& library) {
  library.impl("instance_norm", instance_norm_by_groups);
}

}  // namespace markstep::frontend
