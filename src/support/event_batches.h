// Lets a capture last longer than its events have room for.
#pragma once

#include "support/events.h"

namespace markstep {

// Returns the events so far. The capture goes on with all of its room, and misses none.
Capture take_events();

}  // namespace markstep
