#include "ir/ops/random.h"

#include <cmath>
#include <numbers>

#include "ir/ops/indexing.h"

namespace markstep {
namespace {

int significant_bits(DType dtype) { return dtype == DType::kF64 ? 53 : 24; }

// Whole numbers below 2^count, rounded to the dtype. They pass through a signed dtype, from which
// CPUs convert faster.
Value random_whole_floats(Value key, DType dtype, const Dims& shape, int64_t count) {
  const bool is_wide = dtype == DType::kF64;
  const Value words = emit(RandomBits{is_wide ? DType::kU64 : DType::kU32, shape}, {key});
  const Value kept = shift_right(words, static_cast<double>(8 * size_of(dtype) - count));
  return cast(cast(kept, is_wide ? DType::kI64 : DType::kI32), dtype);
}

}  // namespace

Value random_uniform(Value key, DType dtype, const Dims& shape) {
  const int count = significant_bits(dtype);
  return random_whole_floats(key, dtype, shape, count) * std::ldexp(1, -count);
}

Value random_open_uniform(Value key, DType dtype, const Dims& shape) {
  const int count = 8 * static_cast<int>(size_of(dtype)) - 1;
  const Value middles = random_whole_floats(key, dtype, shape, count) + 0.5;
  return at_most(middles * std::ldexp(1, -count), 1 - std::ldexp(1, -significant_bits(dtype)));
}

// By Box and Muller's method, two uniform numbers give a point whose coordinates are independent
// normal numbers. The first half of the result has each point's x, and the second its y.
Value random_normal(Value key, DType dtype, const Dims& shape) {
  const int64_t count = product(shape), points = ceil_div(count, 2);
  const Value uniform = random_open_uniform(key, dtype, {2, points});
  const Value radius = sqrt(-2 * log(narrow(uniform, 0, 0, 1)));
  const Value quarter_turns = cast(iota(key.graph(), {2, 1}, 0), dtype) * 0.25;
  const Value turns = narrow(uniform, 0, 1, 1) - quarter_turns;
  const Value coordinates = radius * cos(turns * (2 * std::numbers::pi));
  return reshape(narrow(reshape(coordinates, {2 * points}), 0, 0, count), shape);
}

}  // namespace markstep
