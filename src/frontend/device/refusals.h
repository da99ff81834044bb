#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace markstep::frontend {

// Raises for a nested, quantized or mkldnn tensor, naming its kind and the op.
void require_supported(const c10::OperatorHandle& op, const at::Tensor& tensor);

[[noreturn]] void refuse_two_devices(const c10::OperatorHandle& op, c10::Device first,
                                     c10::Device second);

}  // namespace markstep::frontend
