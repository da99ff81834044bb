#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace markstep::frontend {

// Raises for a nested, quantized or mkldnn tensor, naming its kind and the op.
void require_supported(const c10::OperatorHandle& op, const at::Tensor& tensor);

}  // namespace markstep::frontend
