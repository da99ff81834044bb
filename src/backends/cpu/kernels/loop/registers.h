// The interpreter's registers are tiles of a few hundred elements, and an instruction is a vector
// loop over a tile.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/kernels/api/instruction.h"
#include "backends/cpu/kernels/api/loop.h"

namespace markstep::kernels {

// The instruction that computes a value, which must not be a load.
Instruction instruction_for(const LoopSpec& spec, const LoopSpec::Value& value);

// A tile in memory. Strides count elements.
struct Patch {
  std::byte* data;
  int64_t rows, columns, row_stride, column_stride;

  bool operator==(const Patch&) const = default;
};

// Copies elements of this many bytes as they are. The two have the same rows and columns.
void copy_patch(const Patch& from, const Patch& to, int64_t element_bytes);

using Transfer = void (*)(const Patch& patch, std::byte* tile);

Transfer gather_for(DType dtype);
Transfer scatter_for(DType dtype);

}  // namespace markstep::kernels
