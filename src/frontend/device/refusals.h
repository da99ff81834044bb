#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace markstep::frontend {

// Raises for a sparse, nested or quantized tensor, naming its kind and the op.
void require_dense(const c10::OperatorHandle& op, const at::Tensor& tensor);

}  // namespace markstep::frontend
