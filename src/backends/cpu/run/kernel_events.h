#pragma once

#include <c10/util/FunctionRef.h>

#include "backends/cpu/run/kernel_times.h"
#include "runtime/backend.h"

namespace markstep::cpu {

// Calls `run`, which runs these kernels, and tells the profilers. `held` is the memory outside the
// arena.
void run_observed(const Plan& plan, std::span<const FusedKernel> kernels, const KernelCost& cost,
                  const Job& job, int64_t held, c10::function_ref<void()> run);

}  // namespace markstep::cpu
