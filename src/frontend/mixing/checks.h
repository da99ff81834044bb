// The kernels that come before the device's own, and send a mixed call on its way.
#pragma once

#include <torch/library.h>

#include "frontend/mixing/op_roles.h"

namespace markstep::frontend {

// Runs the call and returns true, if one of its tensors is on the wrong side.
bool run_if_mixed(const c10::OperatorHandle& op, const OpRoles& roles, torch::jit::Stack& stack);

// Every other call goes on to the kernel that the op now has for `key`.
torch::CppFunction check_before(const c10::OperatorHandle& op, const OpRoles& roles,
                                c10::DispatchKey key);

}  // namespace markstep::frontend
