// Copies a small operand out of the tensor that its op writes, as in `bank[3] = bank[5]`. Python
// records such a write for `bank[3] += x` too. An op cannot overwrite a tensor that it also reads
// through another operand, so without this copy of one row it would copy the whole tensor.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

void unalias_operands(Plan& plan);

}  // namespace markstep::cpu
