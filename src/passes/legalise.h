// Rewrites a graph into nodes that the target can run.
//
// The front end records what PyTorch means, in PyTorch's dtypes, and knows no hardware. Here each
// node that the target lacks is widened to float32 or decomposed, again and again until it has
// them all.
#pragma once

#include "passes/plan.h"

namespace markstep {

void legalise(Plan& plan);

}  // namespace markstep
