// For a 16-bit input, eager's RMS norm saves a float32 copy for the backward pass, so a program may
// then change the input in place. The fused op that this device gets would save the input itself.
#include <ATen/core/Tensor.h>
#include <ATen/ops/rms_norm_compositeimplicitautograd_dispatch.h>

#include "frontend/autograd/overrides.h"

namespace markstep::frontend {
namespace {

at::Tensor rms_norm_of_copy(const at::Tensor& input, c10::SymIntArrayRef normalized,
                            const std::optional<at::Tensor>& weight,
                            std::optional<double> epsilon) {
  // Cloning records no node.
  const bool needs_copy =
      at::GradMode::is_enabled() && c10::isReducedFloatingType(input.scalar_type());
  return at::compositeimplicitautograd::rms_norm_symint(needs_copy ? input.clone() : input,
                                                        normalized, weight, epsilon);
}

}  // namespace

void register_rms_norm(torch::Library& autograd) { autograd.impl("rms_norm", rms_norm_of_copy); }

}  // namespace markstep::frontend
