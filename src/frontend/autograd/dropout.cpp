#include <ATen/ops/empty_like.h>

#include "frontend/autograd/overrides.h"
#include "frontend/fallback/fallback.h"

namespace markstep::frontend {
namespace {

// The CPU's kernel would draw from the CPU's generator.
std::tuple<at::Tensor, at::Tensor> native_dropout(const at::Tensor& input, double chance,
                                                  std::optional<bool> training) {
  at::Tensor kept = at::empty_like(input, input.options().dtype(c10::kBool));
  if (!training.value_or(true)) return {input.clone(), kept.fill_(true)};
  kept.bernoulli_(1 - chance);
  return {input.mul(kept).mul_(chance == 1 ? 0.0 : 1 / (1 - chance)), kept};
}

}  // namespace

void register_dropout(torch::Library& device) {
  device.impl("native_dropout", native_dropout);
  // The CPU's kernel is two multiplications.
  device.impl("native_dropout_backward",
              torch::CppFunction::makeFromBoxedFunction<run_generic_kernel>());
}

}  // namespace markstep::frontend
