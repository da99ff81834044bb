#pragma once

#include "passes/plan.h"

namespace markstep {

// Keeps the program's own order, but runs a kernel as soon as it is ready if it frees more memory
// than it takes. Checks run early, and in-place writes and recomputations late.
void order_for_memory(Plan& plan);

// The program's own order, as far as fusion leaves it possible.
void order_as_recorded(Plan& plan);

// Whether the kernel is so small that it should be a neighbour of independent ones, and share no
// memory with them.
bool may_run_side_by_side(const Plan& plan, const FusedKernel& kernel);

}  // namespace markstep
