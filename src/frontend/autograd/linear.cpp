// On the CPU, `linear` flattens a contiguous input and calls `addmm`. On `xla`, PyTorch adds the
// bias in a second op instead, which would round a 16-bit result twice.
#include <ATen/ops/addmm.h>
#include <ATen/ops/linear_compositeimplicitautograd_dispatch.h>

#include "frontend/autograd/overrides.h"

namespace markstep::frontend {
namespace {

at::Tensor linear_rounded_once(const at::Tensor& input, const at::Tensor& weight,
                               const std::optional<at::Tensor>& bias) {
  const bool is_flattened = c10::isReducedFloatingType(input.scalar_type()) && bias &&
                            are_plain({input, weight, *bias}) && input.dim() != 2 &&
                            input.dim() != 0 && weight.dim() == 2 && bias->dim() == 1 &&
                            input.is_contiguous() && bias->is_contiguous();
  if (!is_flattened) return at::compositeimplicitautograd::linear(input, weight, bias);
  std::vector<int64_t> shape = input.sizes().vec();
  const at::Tensor rows = input.reshape({-1, std::exchange(shape.back(), weight.size(0))});
  return at::addmm(*bias, rows, weight.t()).view(shape);
}

}  // namespace

void register_linear(torch::Library& library) { library.impl("linear", linear_rounded_once); }

}  // namespace markstep::frontend
