#pragma once

#include <optional>

#include "backends/cpu/kernels/api/partitioner.h"
#include "passes/target.h"

namespace markstep::cpu {

// The machine that this process runs on.
Target host_target(int threads, bool highest_precision = false);

// For tests: later host targets have these caches, or with none the real ones again.
void assume_caches(std::optional<Caches> caches);

// What cuts up the work of this target's kernels.
kernels::Partitioner partitioner_of(const Target& target);

}  // namespace markstep::cpu
