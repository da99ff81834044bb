// PyTorch's instance norm is a batch norm that merges the samples with the channels, and so cannot
// work on channels-last images. A group norm with a group for each channel can.
#include <ATen/core/Tensor.h>
#include <ATen/ops/instance_norm_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/native_group_norm.h>
#include <ATen/ops/native_group_norm_backward.h>
#include <torch/csrc/autograd/custom_function.h>

#include "frontend/autograd/checkpointing.h"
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

struct InstanceNorm : torch::autograd::Function<InstanceNorm> {
  using Context = torch::autograd::AutogradContext;

  static at::Tensor forward(Context* context, const at::Tensor& input, const MaybeTensor& weight,
                            const MaybeTensor& bias, double epsilon) {
    const int64_t samples = input.size(0), channels = input.size(1);
    auto [output, mean, rstd] =
        at::native_group_norm(input, weight, bias, samples, channels,
                              input.numel() / (samples * channels), channels, epsilon);
    context->save_for_backward({input, weight.value_or(at::Tensor()), mean, rstd});
    // As in eager, the bias may change before the backward pass.
    context->saved_data["bias"] = bias;
    context->saved_data["epsilon"] = epsilon;
    return output;
  }

  static TensorList backward(Context* context, const TensorList& output_grads) {
    const TensorList saved = context->get_saved_variables();
    const at::Tensor &input = saved[0], &weight = saved[1];
    const bool creates_graph = at::GradMode::is_enabled(), is_affine = weight.defined();
    // Group norm's second derivatives have zeros where instance norm's have none.
    if (creates_graph || !are_plain(output_grads)) {
      const at::AutoGradMode differentiates(true);
      TensorList operands{input.alias(), {}, {}};
      if (is_affine)
        operands = {operands[0], weight.alias(), context->saved_data["bias"].toTensor().alias()};
      const at::Tensor output = at::compositeimplicitautograd::instance_norm(
          operands[0], operands[1], operands[2], {}, {}, true, 0,
          context->saved_data["epsilon"].toDouble(), false);
      TensorList gradients = gradients_by_autograd({output}, output_grads, operands, creates_graph);
      gradients.emplace_back();
      return gradients;
    }
    const int64_t samples = input.size(0), channels = input.size(1);
    const auto [to_input, to_weight, to_bias] = at::native_group_norm_backward(
        output_grads[0].contiguous(), input, saved[2], saved[3], weight, samples, channels,
        input.numel() / (samples * channels), channels,
        {context->needs_input_grad(0), is_affine, is_affine});
    return {to_input, to_weight, to_bias, {}};
  }
};

at::Tensor instance_norm_by_groups(const at::Tensor& input, const MaybeTensor& weight,
                                   const MaybeTensor& bias, const MaybeTensor& running_mean,
                                   const MaybeTensor& running_variance, bool uses_own_statistics,
                                   double momentum, double epsilon, bool allows_cudnn) {
  if (!uses_own_statistics || is_given(running_mean) || is_given(running_variance) ||
      !(epsilon > 0) || input.dim() < 3 || !input.is_floating_point() ||
      !unwatched_in_checkpoint([&] { return has_plain_affine(input, weight, bias); })) {
    return at::compositeimplicitautograd::instance_norm(input, weight, bias, running_mean,
                                                        running_variance, uses_own_statistics,
                                                        momentum, epsilon, allows_cudnn);
  }
  const MaybeTensor none;
  return InstanceNorm::apply(input.contiguous(), is_given(weight) ? weight : none,
                             is_given(bias) ? bias : none, epsilon);
}

}  // namespace

void register_instance_norm(torch::Library& library) {
  library.impl("instance_norm", instance_norm_by_groups);
}

}  // namespace markstep::frontend
