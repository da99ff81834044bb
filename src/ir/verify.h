#pragma once

#include "ir/graph.h"

namespace markstep {

// Raises unless every value is defined before its use and has the type that its op gives.
void verify(const Graph& graph);

}  // namespace markstep
