// Computes a cheap value again where it is used later, in place of storing it.
//
// Training keeps each convolution's result for batch norm's gradient, so the normalised and
// activated copy of it need never reach memory: going forward it is the next product's prologue,
// and going backward a few more instructions in a loop that reads the original anyway. A value is
// dropped only if what it comes from lives as long, or is much smaller.
#pragma once

#include "passes/plan.h"

namespace markstep {

void recompute(Plan& plan);

}  // namespace markstep
