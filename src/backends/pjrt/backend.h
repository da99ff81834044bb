// The back end that hands graphs to an OpenXLA PJRT plugin.
#pragma once

#include "runtime/backend.h"

namespace markstep::pjrt {

// Null unless the environment asks for a plugin.
std::unique_ptr<Backend> make_backend(int device_index);

// The first device to start on the CPU will warn that a GPU is left idle.
void warn_of_idle_gpu();

}  // namespace markstep::pjrt
