#pragma once

#include "frontend/registration.h"

namespace markstep::frontend {

void register_foreach(torch::Library& device);

}  // namespace markstep::frontend
