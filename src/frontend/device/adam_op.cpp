// Adam's whole update as one call, with its counts on the host as PyTorch's default form has them.
// That form takes a dozen calls and several lists, which is a fifth of a small model's step.
#include <ATen/TensorSubclassLikeUtils.h>
#include <torch/library.h>

#include <unordered_map>

#include "frontend/autograd/overrides.h"
#include "frontend/device/watch.h"
#include "frontend/ops/optimizers.h"
#include "frontend/registration.h"
#include "frontend/storage/storage.h"

namespace markstep::frontend {
namespace {

bool is_plain_count(const at::Tensor& step) {
  return step.is_cpu() && step.dim() == 0 && step.scalar_type() == c10::kFloat &&
         !at::isTensorSubclassLike(step) && !step.is_inference();
}

// Returns false, and changes nothing, if the arguments are for PyTorch's own form.
bool try_adam_step(at::TensorList weights, at::TensorList gradients, at::TensorList exp_avgs,
                   at::TensorList exp_avg_sqs, at::TensorList steps, double rate, double beta1,
                   double beta2, double weight_decay, double epsilon, bool decouples_decay) {
  const auto can_write = [](at::TensorList tensors) {
    return are_plain(tensors) && std::ranges::none_of(tensors, &at::Tensor::is_inference);
  };
  if (weights.empty() || steps.size() != weights.size() || c10::GradMode::is_enabled() ||
      !std::ranges::all_of(std::array{weights, exp_avgs, exp_avg_sqs}, can_write) ||
      !are_plain(gradients) || !std::ranges::all_of(steps, is_plain_count)) {
    return false;
  }
  c10::List<double> counts;
  // A weight that is listed twice has one count, which then rises twice.
  std::unordered_map<const float*, float> raised;
  for (const at::Tensor& step : steps) {
    const float* count = step.const_data_ptr<float>();
    counts.push_back(++raised.try_emplace(count, *count).first->second);
  }
  torch::jit::Stack stack{weights, gradients, exp_avgs,     exp_avg_sqs, counts,         rate,
                          beta1,   beta2,     weight_decay, epsilon,     decouples_decay};
  bool is_recorded = false;
  watch("markstep::_adam_step", stack, stack.size(),
        [&] { is_recorded = Call::run(lowering_of(lower_adam_step), stack, stack.size()); });
  if (!is_recorded) return false;
  for (const at::Tensor& step : steps) ++*step.mutable_data_ptr<float>();
  for (const at::TensorList written : {weights, exp_avgs, exp_avg_sqs, steps}) {
    for (const at::Tensor& tensor : written) tensor.unsafeGetTensorImpl()->bump_version();
  }
  publish_shared_storages();
  return true;
}

}  // namespace

void register_adam_step() { own_library().def("_try_adam_step", try_adam_step); }

}  // namespace markstep::frontend
