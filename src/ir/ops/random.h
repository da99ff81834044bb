// Random numbers. They come from a counter-based generator, Philox4x32-10: element i, counted in
// row-major order, depends on the key and on i alone. Every back end, schedule and thread count
// therefore draws the same bits.
#pragma once

#include "ir/ops/elementwise.h"

namespace markstep {

// (key: i64) -> u32 or u64 words in which every bit is random. Element i of the wider dtype joins
// the narrow words 2i, which is its low half, and 2i + 1.
struct RandomBits {
  static constexpr std::string_view kName = "random_bits";
  static constexpr Trait kTraits = kNoTraits;
  DType dtype;
  Dims shape;

  auto attrs() const { return std::tie(dtype, shape); }
  std::string label() const { return std::string(kName); }
  Type infer(InputTypes in) const {
    MS_INVARIANT(in[0] == Type{DType::kI64} && (dtype == DType::kU32 || dtype == DType::kU64),
                 "cannot draw {} with the key {}", dtype, in[0]);
    return {dtype, shape};
  }
};

// (key: i64, chance: f32) -> booleans, each true with that chance. It is an op of its own so that a
// back end can draw a dropout mask without storing four bytes for each flag.
struct Bernoulli {
  static constexpr std::string_view kName = "bernoulli";
  static constexpr Trait kTraits = kNoTraits;
  Dims shape;

  auto attrs() const { return std::tie(shape); }
  std::string label() const { return std::string(kName); }
  Type infer(InputTypes in) const {
    MS_INVARIANT(in[0] == Type{DType::kI64} && in[1] == Type{DType::kF32},
                 "bernoulli: needs a key and a chance, not {} and {}", in[0], in[1]);
    return {DType::kBool, shape};
  }
  // It compares 31 bits, so that a chance of 1 has a threshold too.
  Value decompose(const Values& in) const {
    const Value draws = shift_right(emit(RandomBits{DType::kU32, shape}, {in[0]}), 1);
    return draws < cast(in[1] * 0x1p31, DType::kU32);
  }
};

// These three give f32 or f64 values.

// Uniform on [0, 1), in steps of the dtype's precision.
Value random_uniform(Value key, DType dtype, const Dims& shape);
// Uniform on (0, 1). The steps get finer towards 0, so that a logarithm has a long tail.
Value random_open_uniform(Value key, DType dtype, const Dims& shape);
// Normal, with a mean of 0 and a variance of 1.
Value random_normal(Value key, DType dtype, const Dims& shape);

}  // namespace markstep
