// A loop as machine code, in memory that is never writable and executable at once.
#pragma once

#include <memory>

#include "backends/cpu/jit/emitter.h"
#include "backends/cpu/jit/translate.h"

namespace markstep::jit {

// Routines that no loop uses are kept for later, until they take this much memory.
inline constexpr int64_t kMostIdleCodeBytes = int64_t{8} << 20;

struct Routine {
  std::shared_ptr<void> pages;
  int64_t mapped_bytes, frame_bytes;
  Entry entry;
  bool does_nothing;  // As when a loop only sums its operand.
  // These two are the formula's.
  std::vector<Stream> streams;
  std::vector<int> reduced;
};

// Sizes are no part of a formula, so most routines are found in a cache, before any translation.
// The result is null if the system refuses executable memory.
std::shared_ptr<const Routine> routine_for(const Source& source, const Emitter& emitter);

}  // namespace markstep::jit
