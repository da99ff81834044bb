// Chooses the side on which a mixed call runs. The choice follows from the arguments' kinds and
// sizes alone, so a run repeats.
#pragma once

#include <optional>

#include "frontend/mixing/op_roles.h"

namespace markstep::frontend {

// Whether the device reads this host tensor at the call, as it does a Python number.
bool is_number(const OpRoles& op, const at::Tensor& tensor);

// Returns nothing if the call can go on as it is.
std::optional<c10::Device> place_of_call(const OpRoles& op, c10::ArrayRef<c10::IValue> arguments);

}  // namespace markstep::frontend
