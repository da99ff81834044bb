// A formula as machine code, in memory that is never writable and executable at once.
#pragma once

#include <memory>

#include "backends/cpu/kernels/loop/compiled/emitter.h"

namespace markstep::kernels::compiled {

struct Routine {
  std::shared_ptr<void> pages;
  Entry entry = nullptr;
};

// Sizes are no part of a formula, so most are made once. It has no entry where the CPU lacks AVX2,
// or the system refuses executable memory.
Routine routine_for(const Formula& formula);

}  // namespace markstep::kernels::compiled
