// Activation checkpointing, for a step that would not fit in memory.
//
// The work before the step's peak is cut into *segments*, where few bytes pass from one to the
// next. A segment that is checkpointed keeps only those. The rest of its values are computed again
// when the backward pass first needs them. The earliest segments go first, and the last one never
// does.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

void checkpoint_segments(Plan& plan);

}  // namespace markstep::cpu
