// Runs any op on PyTorch's CPU kernel.
//
// An op whose result types follow from its arguments becomes an ATen node in the graph. A trial on
// stand-in data finds those types, once for each signature. Ops whose shapes depend on values, and
// custom ops, which may need Python, take the eager fallback instead.
#pragma once

#include <ATen/core/stack.h>

namespace c10 {
class OperatorHandle;
}

namespace markstep::frontend {

void run_on_aten(const c10::OperatorHandle& op, torch::jit::Stack* stack);

// Runs the kernel that the CPU would, but on the device's tensors. It must touch no data itself,
// and only call other ops.
void run_generic_kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack);

}  // namespace markstep::frontend
