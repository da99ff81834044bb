// Chooses the tasks of a Winograd convolution, and estimates their cost.
//
// A task transforms its tiles and channels for itself, so large tasks repeat the least. But all
// threads need one, and their transformed operands must fit in scratch memory.
#pragma once

#include "backends/cpu/kernels/conv/oriented_convolution.h"
#include "backends/cpu/kernels/winograd/tiles.h"

namespace markstep::kernels::winograd {

// For the forward pass and the input gradient. A task completes whole rows of tiles, for some of
// the written channels.
struct Cutting {
  Sizes tile_rows, channels;
  int64_t tiles_at_once, channels_at_once, panel;
  // Whether the filter is transformed once for all tasks. Otherwise each task transforms its own
  // part, a piece at a time.
  bool shares_filter;
  Work time;

  int64_t row_blocks() const { return std::ssize(tile_rows) - 1; }
  int64_t channel_blocks() const { return std::ssize(channels) - 1; }
};

// For the filter's gradient. A task takes a block of the result channels, a block of the input
// channels, and one part of the tiles.
struct GradCutting {
  Sizes out, in, tiles;
  int64_t tiles_at_once;
  Work time;

  int64_t block_count() const { return (std::ssize(out) - 1) * (std::ssize(in) - 1); }
  int64_t part_count() const { return std::ssize(tiles) - 1; }
};

Cutting cut_filtering(const OrientedConvolution& conv, const Tiling& tiling);
GradCutting cut_filter_grad(const ConvolutionSpec& spec, const Tiling& tiling);

}  // namespace markstep::kernels::winograd
