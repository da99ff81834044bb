#pragma once

#include "passes/target.h"

namespace markstep::cpu {

// The machine that this process runs on.
Target host_target(int threads, bool highest_precision = false);

}  // namespace markstep::cpu
