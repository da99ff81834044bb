// Chooses the order in memory of every computed value, and resolves each view to strides.
//
// Convolutions and pools want channels-last, and an elementwise op keeps its inputs' layout. That
// layout therefore spreads through a network, and through the gradients into the weights. A copy is
// added only where an op cannot read what it is given. Outputs keep their layouts for the next
// step.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

void choose_layouts(Plan& plan);

// Row-major wherever there is a choice.
void choose_plain_layouts(Plan& plan);

}  // namespace markstep::cpu
