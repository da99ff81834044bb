#pragma once

#include <c10/core/ScalarType.h>

#include <optional>

namespace markstep::frontend {

// The dtype that autocast narrows to, if it is on for this device on this thread.
std::optional<c10::ScalarType> autocast_dtype();

// From now on the device's tensors get exactly the dtypes that the CPU's would, and the host's
// tensors in the same call are cast with them.
void autocast_as_host();

}  // namespace markstep::frontend
