// Runs neighbouring loops that do not touch each other's memory as one set of tasks. An optimizer's
// updates, or the norms for clipping, then keep all threads busy however small each tensor is.
#pragma once

#include <span>

#include "backends/cpu/emit/kernel_builder.h"

namespace markstep::cpu {

// How many kernels, from this one on, can run as one set of tasks. At least 1.
size_t count_independent_loops(const Plan& plan, size_t first);

EmittedKernel emit_kernels(const Plan& plan, std::span<const FusedKernel> kernels);

}  // namespace markstep::cpu
