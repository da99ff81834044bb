// The interpreter's registers are tiles of a few hundred elements, and an instruction is a vector
// loop over a tile.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/kernels/api/loop.h"

namespace markstep::kernels {

constexpr bool held_as_float(DType dtype) { return held_dtype(dtype) == DType::kF32; }
constexpr int64_t held_bytes(DType dtype) {
  return held_as_float(dtype) ? 4 : dtype == DType::kC128 ? 16 : 8;
}

// Instructions advance by this many elements at a time.
inline constexpr int64_t kStride = MARKSTEP_LANES == 16 ? 64 : 32;

// A value that is the same over the whole tile fills only `kStride` elements, and has no advance.
struct Register {
  std::byte* data;
  int64_t advance;  // `kStride` or 0.
};

using Instruction = void (*)(std::byte* result, const Register* registers, const int* arguments,
                             int64_t count);

// `dtype` is that of the numbers that the function works on.
Instruction apply_instruction(Function function, DType dtype);
Instruction cast_instruction(DType from, DType to);

// A tile in memory. Strides count elements.
struct Patch {
  std::byte* data;
  int64_t rows, columns, row_stride, column_stride;
};

using Transfer = void (*)(const Patch& patch, std::byte* tile);

Transfer gather_for(DType dtype);
Transfer scatter_for(DType dtype);

}  // namespace markstep::kernels
