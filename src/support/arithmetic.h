#pragma once

#include <cstdint>

namespace markstep {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

// Splits `total` into the fewest equal parts of at most `most`, and returns the size of one.
constexpr int64_t even_part(int64_t total, int64_t most, int64_t multiple = 1) {
  return round_up(ceil_div(total, ceil_div(total, most)), multiple);
}

// The finaliser of SplitMix64.
constexpr uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  seed = (seed ^ value) * 0x9e3779b97f4a7c15;
  return seed ^ (seed >> 29);
}

}  // namespace markstep
