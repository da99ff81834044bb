// Adds the gradient of a token table straight into the sum that it is part of:
//
//   dense + scatter_add(zeros, rows)  ->  scatter_add(dense, rows)
//
// Tied embeddings and gradient accumulation have such sums. The scatter then costs only the rows
// that it touches. The terms are added in another order.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

void accumulate_scatters(Plan& plan);

}  // namespace markstep::cpu
