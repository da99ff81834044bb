// An instruction applies one function or cast to a tile of elements in their held dtype. The
// interpreter runs a loop as a list of instructions, and machine code calls them for rare
// functions.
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
inline constexpr int64_t kStride = 64;

// A value that is the same over the whole tile fills only `kStride` elements, and has no advance.
struct Register {
  std::byte* data;
  int64_t advance;  // `kStride` or 0.
};

// The result may be the tile of an argument whose elements are as wide. No other overlap is
// allowed.
using Instruction = void (*)(std::byte* result, const Register* registers, const int* arguments,
                             int64_t count);

}  // namespace markstep::kernels
