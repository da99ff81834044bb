// Tells a profiler's capture why a call runs on PyTorch's CPU kernel.
#pragma once

#include "frontend/fallback/captured_call.h"

namespace markstep::frontend {

// Called for each op that has a lowering, while the device's kernels are registered.
void note_lowering(const c10::OperatorHandle& op);

// Adds a "fallback" event whose detail is the reason, if a capture is running.
void explain_fallback(const CapturedCall& captured, bool is_node);

}  // namespace markstep::frontend
