#pragma once

#include <span>

#include "backends/cpu/kernels/api/loop.h"
#include "passes/plan.h"

namespace markstep::cpu {

struct LoopDescription {
  kernels::LoopSpec spec;
  std::vector<ValueId> operands;  // The graph's value for each of the spec's operands.
};

// Describes loop nodes to the fused engine. `writes` may name values of other nodes too. A `width`
// fixes the last axis, for a loop that is the prologue or the epilogue of a matmul or convolution.
LoopDescription describe_loop(const Plan& plan, std::span<const NodeId> nodes,
                              std::span<const ValueId> writes,
                              std::span<const FusedKernel::Overwrite> overwrites,
                              int64_t width = 1);

}  // namespace markstep::cpu
