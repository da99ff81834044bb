// The native back end. It needs no outside compiler: it composes kernels that were built in
// advance, and writes the machine code of elementwise loops itself.
#pragma once

#include <memory>

#include "passes/pipeline.h"
#include "runtime/backend.h"

namespace markstep::cpu {

const Pipeline& pipeline();

std::unique_ptr<Backend> make_backend();

}  // namespace markstep::cpu
