// Tells a recompile from the first compile of other code, for a profiler's capture.
//
// A script has many graphs that are each compiled once: its initialisation, its training step, its
// evaluation. A graph is a recompile only if an earlier one came from much the same lines.
#pragma once

#include <span>

#include "runtime/node_locations.h"
#include "support/events.h"

namespace markstep {

// If the graph is a recompile, says in its compile's event how it differs from the nearest cached
// graph of the same code.
void explain_recompile(const Graph& graph, const NodeLocations& locations,
                       std::span<const Graph* const> cached, Span& compile);

}  // namespace markstep
