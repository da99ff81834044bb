// Runs an op's CPU kernel on the calling thread, after the work that its tensors need. The kernel
// sees their storages, offsets and aliasing as it would in eager mode.
#pragma once

#include "frontend/fallback/captured_call.h"

namespace markstep::frontend {

// Gives the op's returns.
torch::jit::Stack run_eagerly(const CapturedCall& captured);

}  // namespace markstep::frontend
