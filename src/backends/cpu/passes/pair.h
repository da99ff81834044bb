// Makes one node of a convolution's two gradients, where a kernel finds both in one sweep. Their
// shared operand is then read once, and can be that kernel's prologue.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

void pair_gradients(Plan& plan);

}  // namespace markstep::cpu
