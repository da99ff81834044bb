#pragma once

#include "frontend/registration.h"

namespace markstep::frontend {

void register_splitting(torch::Library& autograd);

}  // namespace markstep::frontend
