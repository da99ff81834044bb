#include "frontend/autograd/overrides.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <torch/csrc/autograd/autograd.h>

#include "frontend/device/watch.h"
#include "frontend/registration.h"

namespace markstep::frontend {

bool are_plain(at::TensorList tensors) {
  return std::ranges::all_of(tensors, [&](const at::Tensor& each) {
    return each.defined() && each.is_xla() && !at::isTensorSubclassLike(each) &&
           !each.is_nested() && each.numel() != 0 && each.device() == tensors[0].device() &&
           !each.is_neg() && !each._is_zerotensor() && !each._fw_grad(0).defined();
  });
}

at::IntArrayRef falling_counts(const at::Tensor& counts) {
  if (!counts.is_cpu() || counts.scalar_type() != c10::kLong || counts.dim() != 1 ||
      !counts.is_contiguous() || at::isTensorSubclassLike(counts))
    return {};
  const at::IntArrayRef all(counts.const_data_ptr<int64_t>(), counts.numel());
  return !all.empty() && all.back() > 0 && std::ranges::is_sorted(all, std::greater<>())
             ? all
             : at::IntArrayRef();
}

TensorList record(std::string_view name, const Lowering& lowering, torch::jit::Stack arguments) {
  watch(name, arguments, arguments.size(), [&] {
    MS_INVARIANT(Call::run(lowering, arguments, arguments.size()), "{} was declined", name);
  });
  TensorList results;
  for (c10::IValue& result : arguments) results.push_back(std::move(result).toTensor());
  return results;
}

TensorList gradients_by_autograd(const TensorList& outputs, const TensorList& gradients,
                                 const TensorList& inputs, bool creates_graph) {
  TensorList wanted, all(inputs.size());
  std::ranges::copy_if(inputs, std::back_inserter(wanted), &at::Tensor::requires_grad);
  const TensorList found =
      torch::autograd::grad(outputs, wanted, gradients, true, creates_graph, true);
  for (size_t index = 0, next = 0; index < inputs.size(); ++index) {
    if (inputs[index].requires_grad()) all[index] = found[next++];
  }
  return all;
}

void register_overrides(torch::Library& device, torch::Library& autograd) {
  for (torch::Library* library : {&device, &autograd}) {
    register_attention(*library);
    register_group_norm(*library);
    register_instance_norm(*library);
    register_linear(*library);
    register_recurrent_layers(*library);
  }
  register_packing(autograd);
  register_rms_norm(autograd);
  register_convolution(device);
  register_dropout(device);
}

}  // namespace markstep::frontend
