// Multiplies packed pairs of bfloat16 on AMX, in place of our own micro-kernel.
//
// The library generates code for each size and stride that it meets. So rows come in two block
// sizes only, and the caller pads them with zeros.
#pragma once

#include "backends/cpu/kernels/elements.h"
#include "backends/cpu/kernels/gemm/tile.h"

namespace markstep::kernels {

// One of AMX's registers has this many rows, of this many words.
inline constexpr int64_t kMatrixTileSide = 16;

// Both are row-major words. `rows` is a multiple of `kMatrixTileSide`.
struct DenseOperands {
  const float* a;
  int64_t a_stride, rows, depth;
  const float* b;
  int64_t b_stride;
};

// For a program that was compiled for AMX, and runs after the library was switched off.
inline void multiply_without_tiles(const TileProduct& product) {
  const auto* a = static_cast<const uint16_t*>(product.a);
  const auto* b = static_cast<const float*>(product.b);
  for (int64_t row = 0; row < product.rows; ++row, a += product.a_stride) {
    for (int64_t column = 0; column < product.columns; column += kLanes) {
      float* c = product.c + row * product.c_stride + column;
      Vec sum = product.accumulate ? load(c) : Vec{};
      for (int64_t at = 0; at < product.depth; at += 2) {
        const auto pairs = std::bit_cast<WordVec>(load(b + at / 2 * product.b_stride + column));
        sum += std::bit_cast<float>(uint32_t{a[at]} << 16) * std::bit_cast<Vec>(pairs << 16) +
               std::bit_cast<float>(uint32_t{a[at + 1]} << 16) *
                   std::bit_cast<Vec>(pairs & 0xffff0000);
      }
      store(c, sum);
    }
  }
}

// It writes whole vectors of each row of the target.
inline void multiply_on_tiles(const Precision& precision, const DenseOperands& operands,
                              const TileOutput& target, int64_t c_stride) {
  for (int64_t row = 0; row < operands.rows; row += 2 * kMatrixTileSide) {
    const TileProduct product{.a = operands.a + row * operands.a_stride,
                              .b = operands.b,
                              .c = target.c + row * c_stride,
                              .rows = std::min(2 * kMatrixTileSide, operands.rows - row),
                              .columns = round_up(target.columns, kLanes),
                              .depth = 2 * operands.depth,
                              .a_stride = 2 * operands.a_stride,
                              .b_stride = operands.b_stride,
                              .c_stride = c_stride,
                              .accumulate = target.accumulate};
    if (!precision.multiply_tiles(product)) multiply_without_tiles(product);
  }
}

}  // namespace markstep::kernels
