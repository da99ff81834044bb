#pragma once

#include "ir/graph.h"

namespace markstep::pjrt {

// The graph after the passes that precede StableHLO. Layouts, fusion, the schedule and memory are
// left to the plugin's compiler.
Graph run_passes(Graph graph);

}  // namespace markstep::pjrt
