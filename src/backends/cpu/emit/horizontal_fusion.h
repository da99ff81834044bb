// Runs neighbouring loops, and small matmuls and convolutions, as one set of tasks if they do not
// touch each other's memory. An optimizer's updates, the norms for clipping, or a model's parallel
// branches then keep all threads busy however small each tensor is.
#pragma once

#include <span>

#include "backends/cpu/emit/kernel_builder.h"

namespace markstep::cpu {

// How many kernels, from this one on, can run as one set of tasks. At least 1.
size_t count_independent_kernels(const Plan& plan, size_t first);

EmittedKernel emit_kernels(const Plan& plan, std::span<const FusedKernel> kernels);

}  // namespace markstep::cpu
