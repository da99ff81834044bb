// Spares the copies that the gradients of attention's heads would make:
//
//   permute(stack(a, b, ...))  ->  stack(permute(a), permute(b), ...)
//   transpose(transpose(a) @ b)  ->  transpose(b) @ a, for a batch of matrices
//
// The first lets each part go straight to its final place.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

void move_transposes(Plan& plan);

}  // namespace markstep::cpu
