// An older PyTorch keeps an image channels-last through group norm on the CPU, but on no other
// device.
#include <ATen/ops/group_norm_compositeimplicitautograd_dispatch.h>
#include <torch/headeronly/version.h>

#include "frontend/autograd/overrides.h"

namespace markstep::frontend {
namespace {

constexpr bool kForgetsChannelsLast = TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 16;

at::Tensor group_norm_in_order(const at::Tensor& input, int64_t groups,
                               const std::optional<at::Tensor>& weight,
                               const std::optional<at::Tensor>& bias, double epsilon,
                               bool allows_cudnn) {
  const auto normalised = [&](const at::Tensor& image) {
    return at::compositeimplicitautograd::group_norm(image, groups, weight, bias, epsilon,
                                                     allows_cudnn);
  };
  // PyTorch's `vmap` knows no other format. Modes and subclasses, as in `torch.compile`, do.
  constexpr c10::DispatchKeySet kTransforms(
      {c10::DispatchKey::FuncTorchBatched, c10::DispatchKey::FuncTorchGradWrapper});
  if (input.is_nested() || input.key_set().has_any(kTransforms)) return normalised(input);
  const c10::MemoryFormat format = input.suggest_memory_format();
  if (format == c10::MemoryFormat::Contiguous) return normalised(input);
  // Going back through the flattening makes the gradient channels-last too.
  const at::Tensor pixels = input.movedim(1, -1);
  const at::Tensor image = pixels.flatten(1).view_symint(pixels.sym_sizes()).movedim(-1, 1);
  return normalised(image).contiguous(format);
}

}  // namespace

void register_group_norm(torch::Library& library) {
  if (kForgetsChannelsLast) library.impl("group_norm", group_norm_in_order);
}

}  // namespace markstep::frontend
