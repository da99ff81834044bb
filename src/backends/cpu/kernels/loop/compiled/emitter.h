#pragma once

#include "backends/cpu/kernels/loop/compiled/formula.h"

namespace markstep::kernels::compiled {

inline constexpr int64_t kVectorFloats = 8;

// Applies a formula to one or more rows, of a whole number of vectors. It moves each stream's
// pointer on by its step, in bytes, after each row.
using Entry = void (*)(std::byte** streams, const int64_t* row_steps, int64_t rows,
                       int64_t columns);

struct MachineCode {
  std::vector<uint8_t> bytes;
  int64_t entry;
};

MachineCode emit(const Formula& formula);

}  // namespace markstep::kernels::compiled
