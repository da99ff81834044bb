#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

// Tells the memory plan which of each kernel's results may take the place of which operands.
void find_overwrites(Plan& plan);

}  // namespace markstep::cpu
