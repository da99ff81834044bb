// Makes one node of a convolution's two gradients, where a kernel finds both in one sweep. Their
// shared operand is then read once, and can be that kernel's prologue.
#pragma once

#include "compiler/plan.h"

namespace markstep::cpu {

void pair_gradients(Plan& plan);

// Whether each pair in a graph that has been resized still has such a kernel.
bool pairs_hold(const Graph& graph, const Target& target);

}  // namespace markstep::cpu
