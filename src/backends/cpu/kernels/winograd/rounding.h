// Tells which of Winograd's results cannot be trusted.
//
// The rounding error of a direct sum follows the size of its own terms, but Winograd's follows the
// size of the whole patch. A result that should be exactly zero thus comes out as noise of either
// sign. So a result is called doubtful if it is within the error bound of zero, or is not finite.
#pragma once

#include <limits>

#include "backends/cpu/kernels/simd.h"

namespace markstep::kernels::winograd {

// The bound has two terms, whose factors were measured. The largest errors come from data that
// repeats, such as a mask under a box filter, since every addition then rounds the same way. On
// random data the error stays under a fifth of the bound. A proven bound would be many times
// larger, and so would the number of results to compute again.
inline constexpr float kTransformError = 4e-6F, kAdditionError = 1e-7F;

// `operand_size` is the largest element of one operand times the Euclidean norm of the other.
// `largest_sum` is the largest of the 36 sums that the result is made of, and `additions` is the
// longest chain of additions in one of those.
MS_INLINE inline Vec error_bound(Vec operand_size, Vec largest_sum, float additions) {
  return kTransformError * operand_size + kAdditionError * additions * largest_sum;
}

// A bit for each of the first `lanes` results that is doubtful.
MS_INLINE inline uint32_t doubtful_lanes(Vec results, Vec bound, int64_t lanes) {
  // Multiplying by zero turns an infinity into a NaN, which fails the comparison.
  return ~lane_bits(magnitude(results) + results * 0.0F >= bound) & ((1U << lanes) - 1);
}

// Sums up the results of one transform, so that one test clears them all.
class DoubtCheck {
 public:
  // Each of the 36 sums reaches some corner, so only corners are checked for being finite.
  MS_INLINE void add(int row, bool is_corner, Vec value) {
    least_[row % 2] = smaller_magnitude(least_[row % 2], value);
    if (is_corner) zeros_ += value * 0.0F;
  }

  MS_INLINE bool finds_doubt(Vec bound, int64_t lanes) const {
    return doubtful_lanes(smaller_magnitude(least_[0], least_[1]) + zeros_, bound, lanes) != 0;
  }

 private:
  static constexpr float kLargest = std::numeric_limits<float>::max();

  // Two chains, since each step waits for the one before.
  Vec least_[2] = {splat(kLargest), splat(kLargest)};
  Vec zeros_ = {};
};

}  // namespace markstep::kernels::winograd
