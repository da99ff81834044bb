// Turns a call whose result types are known into work in the trace.
#pragma once

#include "frontend/fallback/trial.h"

namespace markstep::frontend {

// Records an ATen node, unless the call has no result with any elements. Gives the op's returns.
torch::jit::Stack record_node(const CapturedCall& captured,
                              const std::shared_ptr<const TypedAtenCall>& typed);

// For a call whose inputs are all empty: its trial has computed the true results, so they become
// constants. Gives the op's returns.
torch::jit::Stack record_constants(const CapturedCall& captured, const Trial& trial);

}  // namespace markstep::frontend
