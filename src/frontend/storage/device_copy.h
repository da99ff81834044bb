#pragma once

#include <ATen/core/stack.h>

namespace markstep::frontend {

// Does a `copy_` whose tensors are on different devices. False if they are on one.
bool copy_between_devices(torch::jit::Stack& stack);

}  // namespace markstep::frontend
