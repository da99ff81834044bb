// Moves tiles between channels-last images and the points where products are elementwise.
#pragma once

#include "backends/cpu/kernels/conv/oriented_convolution.h"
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
  OrientedPlanes planes;

  int64_t stacked_channels() const { return planes.window.size * read.channels; }
  // Calls `body(tap, own, offset)` for each plane that has some of these stacked channels. `own`
  // is its range of channels, which starts at `offset` within `stacked`.
  template <class Body>
  void for_each_plane(Range stacked, Body body) const {
    for (int64_t first = stacked.first, count = 0; first < stacked.last; first += count) {
      const int64_t channel = first % read.channels;
      count = std::min(read.channels - channel, stacked.last - first);
      body(first / read.channels, Range{channel, channel + count}, first - stacked.first);
    }
  }
  // Where a channels-last filter has the weight of a stacked channel, at a tap within its plane.
  int64_t weight_index(int64_t out, int64_t tap, int64_t stacked) const {
    const int64_t plane = out * planes.window.size + stacked / read.channels;
    return (plane * kTaps + tap) * read.channels + stacked % read.channels;
  }

  int64_t across() const { return ceil_div(tiled.width, kTile); }
  int64_t down() const { return ceil_div(tiled.height, kTile); }
  // The first line of a row of tiles, counted through the batch.
  int64_t line_of(int64_t row) const { return row / down() * tiled.height + row % down() * kTile; }
  // The pixels under the patches of these rows of tiles, for an image's prologue.
  Range read_pixels(Range rows) const;
};

// The most channels that one call below takes.
inline constexpr int64_t kMostChannels = 256;

// Each has a row of `points` for a tile, and a column for a channel. The patches' channels
// are stacked.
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
