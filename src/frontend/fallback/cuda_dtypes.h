// Libraries assume that any device but the CPU takes the dtypes that CUDA's kernels take. What the
// CPU's kernels lack of those is nearly always a float of 16 or 8 bits, or a complex number of two.
// Such an op computes in 32-bit floats and rounds its results once, as CUDA's kernels do.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace markstep::frontend {

// Whether a tensor or a `dtype` argument has such a dtype.
bool has_narrow_floats(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

// Calls the op on the device with those arguments widened, and gives its returns.
torch::jit::Stack run_widened(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

}  // namespace markstep::frontend
