#pragma once

#include <c10/util/FunctionRef.h>

#include "cpu/kernel_times.h"
#include "runtime/backend.h"

namespace markstep::cpu {

// Runs the kernel of these steps, and tells the profilers. `held` is the memory outside the arena.
void run_observed(const Plan& plan, std::span<const Step> steps, const KernelCost& cost,
                  const Job& job, int64_t held, c10::function_ref<void()> kernel);

}  // namespace markstep::cpu
