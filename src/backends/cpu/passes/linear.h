// Moves work that surrounds a matmul into its kernel:
//
//   matmul(float(a), float(b))     The 16-bit operands are read as they are.
//   matmul(a, bfloat16(weight))    The weight is rounded while it is packed, and has no second
//   copy. matmul(a, b) + matmul(t, u)    A thin second product, as in LoRA, is added in the same
//   pass.
//
// The last one rounds once where the original rounds several times.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

void extend_matmuls(Plan& plan);

}  // namespace markstep::cpu
