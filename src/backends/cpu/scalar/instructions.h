// The instructions that work on one element at a time. They need no vector flags, so the engine
// holds one copy for all the kernel modules.
#pragma once

#include "backends/cpu/kernels/api/instruction.h"
#include "support/function.h"

namespace markstep::kernels::scalar {

// Each gives null for a function that it lacks.
Instruction float_instruction(Function function, DType held);
Instruction integer_instruction(Function function, DType held);
Instruction complex_instruction(Function function, DType held);

Instruction cast_instruction(DType from, DType to);

}  // namespace markstep::kernels::scalar
