// Runs any op on PyTorch's CPU kernel.
//
// The first call with a signature runs at once, on the real inputs, and so gives eager's own errors
// and result types. Later ones are ATen nodes in the graph. Ops whose results' shapes depend on
// values, and custom ops, which may need Python, always run at once.
#pragma once

#include <ATen/core/stack.h>

namespace c10 {
class OperatorHandle;
}

namespace markstep::frontend {

void run_on_aten(const c10::OperatorHandle& op, torch::jit::Stack* stack);

}  // namespace markstep::frontend
