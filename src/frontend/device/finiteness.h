// Looks for NaNs and infinities, for MARKSTEP_CHECK_FINITE.
#pragma once

#include <ATen/core/ivalue.h>

namespace markstep::frontend {

enum class Worst : uint8_t { kFinite, kInfinity, kNaN };

// Computes the tensors among an op's arguments or results, and waits for them. A NaN in data from
// the host counts as new, but an infinity there is likely a mask's.
Worst worst_of(c10::ArrayRef<c10::IValue> values, bool are_inputs);

}  // namespace markstep::frontend
