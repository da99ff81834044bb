#pragma once

#include "backends/cpu/emit/implementation.h"

namespace markstep::cpu {

// A kernel, ready to run.
struct EmittedKernel {
  // The values whose addresses the kernel takes, in order.
  std::vector<ValueId> operands;
  Kernel kernel;
};

EmittedKernel emit_kernel(const Plan& plan, const FusedKernel& kernel);

// A kernel that is a loop and no more.
struct EmittedLoop {
  std::vector<ValueId> operands;
  std::shared_ptr<const kernels::Loop> loop;
  int64_t elements;
};

EmittedLoop emit_loop(const Plan& plan, const FusedKernel& kernel);

}  // namespace markstep::cpu
