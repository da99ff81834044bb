#pragma once

#include <c10/core/ScalarType.h>

#include <optional>

namespace markstep::frontend {

// The dtype that autocast narrows to, if it is on for this device on this thread.
std::optional<c10::ScalarType> autocast_dtype();

}  // namespace markstep::frontend
