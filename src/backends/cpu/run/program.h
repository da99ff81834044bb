#pragma once

#include "backends/cpu/run/workspace.h"
#include "passes/plan.h"
#include "runtime/backend.h"

namespace markstep::cpu {

// Binds each kernel of a finished plan to its code and its addresses.
std::shared_ptr<const Program> make_program(Plan plan, Workspace& workspace);

}  // namespace markstep::cpu
