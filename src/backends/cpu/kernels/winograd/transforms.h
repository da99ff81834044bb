// The transforms of Winograd's F(4x4, 3x3): Toom-Cook at the points 0, ±a, ±b and infinity. With
// these a and b the error is several times less than with 1 and 2, and their powers are exact.
#pragma once

#include <array>

#include "backends/cpu/kernels/simd.h"

namespace markstep::kernels::winograd {

// A tile of 4 x 4 results is computed from a patch of 6 x 6 pixels, at as many points.
inline constexpr int kTile = 4, kPatch = 6, kPoints = kPatch * kPatch, kWindow = 3;
inline constexpr int kTaps = kWindow * kWindow;

inline constexpr float kA = 0.625F, kA2 = kA * kA, kB = 1.5F, kB2 = kB * kB;
// The reciprocals of Lagrange's denominators at 0, ±a and ±b.
inline constexpr float kAtZero = 1 / (kA2 * kB2), kAtA = 1 / (2 * kA2 * (kA2 - kB2)),
                       kAtB = 1 / (2 * kB2 * (kB2 - kA2));

template <size_t kCount>
using Line = std::array<Vec, kCount>;

inline constexpr auto kPatchToPoints = [](const Line<kPatch>& d) MS_INLINE -> Line<kPatch> {
  const Vec even_a = d[4] - kB2 * d[2], odd_a = d[3] - kB2 * d[1];
  const Vec even_b = d[4] - kA2 * d[2], odd_b = d[3] - kA2 * d[1];
  return {kA2 * kB2 * d[0] + (d[4] - (kA2 + kB2) * d[2]),
          even_a + kA * odd_a,
          even_a - kA * odd_a,
          even_b + kB * odd_b,
          even_b - kB * odd_b,
          kA2 * kB2 * d[1] + (d[5] - (kA2 + kB2) * d[3])};
};

inline constexpr auto kWindowToPoints = [](const Line<kWindow>& w) MS_INLINE -> Line<kPatch> {
  const Vec even_a = kAtA * w[0] + kAtA * kA2 * w[2], even_b = kAtB * w[0] + kAtB * kB2 * w[2];
  return {kAtZero * w[0],
          even_a + kAtA * kA * w[1],
          even_a - kAtA * kA * w[1],
          even_b + kAtB * kB * w[1],
          even_b - kAtB * kB * w[1],
          w[2]};
};

inline constexpr auto kPointsToTile = [](const Line<kPatch>& m) MS_INLINE -> Line<kTile> {
  const Vec even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
  return {m[0] + even_a + even_b, kA * odd_a + kB * odd_b, kA2 * even_a + kB2 * even_b,
          kA2 * kA * odd_a + (kB2 * kB * odd_b + m[5])};
};

// The transposes of the last two, for the filter's gradient.
inline constexpr auto kTileToPoints = [](const Line<kTile>& y) MS_INLINE -> Line<kPatch> {
  const Vec even_a = y[0] + kA2 * y[2], odd_a = y[1] + kA2 * y[3];
  const Vec even_b = y[0] + kB2 * y[2], odd_b = y[1] + kB2 * y[3];
  return {y[0], even_a + kA * odd_a, even_a - kA * odd_a, even_b + kB * odd_b, even_b - kB * odd_b,
          y[3]};
};

inline constexpr auto kPointsToWindow = [](const Line<kPatch>& m) MS_INLINE -> Line<kWindow> {
  const Vec even_a = kAtA * (m[1] + m[2]), even_b = kAtB * (m[3] + m[4]);
  return {kAtZero * m[0] + even_a + even_b, kAtA * kA * (m[1] - m[2]) + kAtB * kB * (m[3] - m[4]),
          kA2 * even_a + (kB2 * even_b + m[5])};
};

// How much more the sums at ±b count in a result than the other sums, at most.
inline constexpr float kTileGainAtB = kB2 * kB, kWindowGainAtB = kAtB * kB2;

// The largest magnitude in a line. In a line of points, those at ±b are first scaled by `gain`.
template <size_t kCount>
MS_INLINE inline Vec largest_in(const Line<kCount>& line, float gain) {
  const Vec first = larger_magnitude(line[0], line[kCount - 1]);
  if constexpr (kCount == kWindow) {
    return larger_magnitude(first, line[1]);
  } else {
    const Vec others = larger_magnitude(first, larger_magnitude(line[1], line[2]));
    if constexpr (kCount == kTile) return others;
    return larger_magnitude(others, gain * larger_magnitude(line[kCount - 3], line[kCount - 2]));
  }
}

// Applies a line's transform down the columns of a square, then along its rows. Returns the largest
// magnitude that it read, with `gain` as in `largest_in`.
template <int kFrom, class Along, class Read, class Write>
MS_INLINE inline Vec transform(Along along, Read read, Write write, float gain = 1) {
  constexpr int kTo = std::tuple_size_v<decltype(along(Line<kFrom>{}))>;
  std::array<Line<kFrom>, kTo> half;  // NOLINT(*-member-init)
  Line<kFrom> column_maxima;
  unrolled<kFrom>([&](auto x) MS_INLINE {
    Line<kFrom> column;
    unrolled<kFrom>([&](auto y) MS_INLINE { column[y] = read(y, x); });
    column_maxima[x] = largest_in(column, gain);
    const Line<kTo> done = along(column);
    unrolled<kTo>([&](auto y) MS_INLINE { half[y][x] = done[y]; });
  });
  const Vec largest = largest_in(column_maxima, gain);
  unrolled<kTo>([&](auto y) MS_INLINE {
    const Line<kTo> done = along(half[y]);
    unrolled<kTo>([&](auto x) MS_INLINE { write(y, x, done[x]); });
  });
  return largest;
}

}  // namespace markstep::kernels::winograd
