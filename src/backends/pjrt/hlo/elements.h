// How PyTorch's dtypes are held on a plugin's devices.
#pragma once

#include <string_view>

#include "support/dtype.h"

namespace markstep::pjrt {

// Unsigned integers hold the bits of the dtypes that StableHLO lacks. Booleans
// are bytes, because a storage that is seen as booleans may hold any other data as well.
DType held_as(DType dtype);

// The dtype's name in StableHLO, or nothing if it has none. Here `kBool` means a predicate.
std::string_view element_name(DType dtype);

}  // namespace markstep::pjrt
