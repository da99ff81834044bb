#pragma once

#include "frontend/mixing/op_roles.h"

namespace markstep::frontend {

// Copies the operands to `place`, calls the op there, and copies back those that it wrote.
void call_on(const c10::OperatorHandle& op, const OpRoles& roles, c10::Device place,
             torch::jit::Stack& stack);

}  // namespace markstep::frontend
