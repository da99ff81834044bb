// Makes one node of a convolution's two gradients, where a kernel finds both in one sweep. That
// kernel reads their shared operand once, and can compute it in a prologue.
//
// The two may come in either order. Only views, elementwise ops and reductions may lie between
// them, since joining nodes that are further apart would keep their operands alive for longer.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

void pair_gradients(Plan& plan);

}  // namespace markstep::cpu
