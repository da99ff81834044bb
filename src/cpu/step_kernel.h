#pragma once

#include "cpu/implementation.h"

namespace markstep::cpu {

// A step, ready to run.
struct StepKernel {
  // The values whose addresses the kernel takes, in order.
  std::vector<ValueId> operands;
  Kernel kernel;
};

StepKernel build_step(const Plan& plan, const Step& step);

// A step that is a loop and no more.
struct StepLoop {
  std::vector<ValueId> operands;
  std::shared_ptr<const kernels::Loop> loop;
  int64_t elements;
};

StepLoop build_loop(const Plan& plan, const Step& step);

}  // namespace markstep::cpu
