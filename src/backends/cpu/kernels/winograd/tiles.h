// Moves tiles between channels-last images and the points where products are elementwise.
#pragma once

#include "backends/cpu/kernels/api/contraction.h"
#include "backends/cpu/kernels/winograd/transforms.h"

namespace markstep::kernels::winograd {

struct Range {
  int64_t first, last;

  int64_t size() const { return last - first; }
};

// A matrix for each point, its rows padded to whole vectors. One more matrix follows them.
struct Points {
  int64_t row_stride, point_stride;
  float* data;

  Points(int64_t rows, int64_t columns, Scratch& scratch)
      : row_stride(odd_lines(columns)),
        point_stride(odd_lines(rows * row_stride)),
        data(scratch.take<float>((kPoints + 1) * point_stride)) {}

  float* at(int64_t point) const { return data + point * point_stride; }
  // For each channel, the largest magnitude among the pixels that this row was made from.
  const float* maxima(int64_t row) const { return at(kPoints) + row * row_stride; }
};

// Tiles cover the tiled image, and are counted row by row through the batch. The patch of each
// starts `top` lines above it and `left` pixels before it, in the read image.
struct Tiling {
  ImageSize read, tiled;
  int64_t top, left;

  int64_t across() const { return ceil_div(tiled.width, kTile); }
  int64_t down() const { return ceil_div(tiled.height, kTile); }
  // The first line of a row of tiles, counted through the batch.
  int64_t line_of(int64_t row) const { return row / down() * tiled.height + row % down() * kTile; }
  // The pixels under the patches of these rows of tiles.
  Range read_pixels(Range rows) const;
};

// The most channels that one call below takes.
inline constexpr int64_t kMostChannels = 256;

// Each has a row of `points` for a tile, and a column for a channel.
void patches_to_points(const Tiling& tiling, const float* image, Range tiles, Range channels,
                       const Points& points);
void tiles_to_points(const Tiling& tiling, const float* image, Range tiles, Range channels,
                     const Points& points);

// What `error_bound` needs to know of the operands, from the first tile and channel on.
struct OperandSizes {
  const float *patch_maxima, *filter_norms;
  float additions;
};

// Some lanes of a vector of the result, which must be computed again.
struct Doubtful {
  int64_t first_element;
  uint32_t lanes;
};

// Lists the doubtful results from `doubtful` on, and returns the end of the list.
Doubtful* points_to_tiles(const Tiling& tiling, const Points& points, Range tiles, Range channels,
                          const OperandSizes& sizes, float* image, Doubtful* doubtful);

}  // namespace markstep::kernels::winograd
