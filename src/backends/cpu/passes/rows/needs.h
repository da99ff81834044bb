// Which elements of each value can affect the program's outputs. Any finite number will do for the
// others.
//
// It goes backward through the graph. An element is not needed if it is only multiplied by zero,
// dropped, or hidden by a mask. A value that may not be finite is needed whole.
#pragma once

#include "backends/cpu/passes/rows/nonzeros.h"

namespace markstep::cpu {

std::vector<Mask> find_needs(MaskFlow& flow, Nonzeros& nonzeros);

}  // namespace markstep::cpu
