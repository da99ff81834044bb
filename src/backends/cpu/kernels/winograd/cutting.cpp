#include "backends/cpu/kernels/winograd/cutting.h"

#include "backends/cpu/kernels/gemm/tile.h"

namespace markstep::kernels::winograd {
namespace {

// Estimates of each transform's work, for a vector of channels.
constexpr Work kPatchWork = Work::multiply_adds(int64_t{300} * kLanes);
constexpr Work kTileWork = Work::multiply_adds(int64_t{250} * kLanes);
constexpr Work kWindowWork = Work::multiply_adds(int64_t{300} * kLanes);
// Starting and storing a GEMM's sums costs as much as this much more depth.
constexpr int64_t kSumDepth = 6;

// Every task reads its part of a shared filter again. Sharing one of twice this size was no
// quicker, even in an L3 of 105 MiB.
constexpr int64_t kMostSharedFilterFloats = int64_t{1} << 20;

// The most that a task transforms at once. These do not follow the caches. They were chosen for an
// L2 of 512 KiB, and with one of 2 MiB, ResNet-50's layers were no quicker with half or twice as
// many tiles.
constexpr int64_t kTilesForSharedFilter = 48;
constexpr int64_t kTilesForOwnFilter = 144;
constexpr int64_t kTilesForFilterGrad = 64;
constexpr int64_t kBlockChannels = 128;
constexpr int64_t kChannelsForSharedFilter = 128;
constexpr int64_t kChannelsForOwnFilter = 64;

int64_t vectors_of(int64_t channels) { return ceil_div(channels, kLanes); }

// How many floats a thread may hold for each point.
int64_t floats_per_point(const ConvolutionSpec& spec) {
  const int64_t weights = spec.taps() * spec.input.channels * spec.result.channels;
  return spec.partitioner.scratch_floats(spec.image_floats() + weights) / (kPoints + 1);
}

Work gemms(int64_t rows, int64_t columns, int64_t depth, int64_t depth_at_once, int64_t panel) {
  return Work::multiply_adds(kPoints * rows * round_up(columns, kLanes)) *
         (depth + kSumDepth * ceil_div(depth, depth_at_once)) * narrow_panel_cost(panel);
}

struct FilteringCut {
  int64_t row_blocks, channel_blocks, tiles_at_once, channels_at_once, panel;
  bool shares_filter;
};

struct GradCut {
  int64_t out_blocks, in_blocks, in_unit, parts, tiles_at_once;
};

}  // namespace

Cutting cut_filtering(const OrientedConvolution& conv, const Tiling& tiling) {
  const Partitioner& partitioner = conv.partitioner;
  const int64_t rows = conv.written_images() * tiling.down(), across = tiling.across(),
                tiles = rows * across;
  const int64_t in = tiling.stacked_channels(), out = conv.written.channels;
  const bool shares_filter =
      tiles > kTilesForOwnFilter &&
      kPoints * in * out <= std::min(partitioner.l3_floats() / 2, kMostSharedFilterFloats);
  const int64_t most_tiles = shares_filter ? kTilesForSharedFilter : kTilesForOwnFilter;
  const int64_t room = floats_per_point(conv);
  const Work work = gemms(tiles, out, in, in, panel_width(out));

  Quickest<FilteringCut> quickest(partitioner, work);
  const auto try_channels = [&](int64_t panel, int64_t channel_blocks, int64_t chunk) {
    const int64_t width = largest_part(out, channel_blocks, panel);
    const int64_t own_filter = shares_filter ? 0 : chunk * width;
    const int64_t fitting = (room - own_filter) / (odd_lines(width) + odd_lines(chunk));
    const int64_t at_once =
        std::clamp<int64_t>(fitting - fitting % kTileRows, 2 * kTileRows, most_tiles);
    const auto try_rows = [&](int64_t row_blocks) {
      const int64_t own_tiles = largest_part(rows, row_blocks) * across;
      const int64_t filters = shares_filter ? 0 : ceil_div(own_tiles, at_once + kTileRows);
      const Work longest =
          gemms(own_tiles, width, in, chunk, panel) +
          (kTileWork * vectors_of(width) + kPatchWork * vectors_of(in)) * own_tiles +
          kWindowWork * (filters * in * vectors_of(width));
      const double tasks_worth =
          static_cast<double>(tiles * out) / static_cast<double>(own_tiles * width);
      quickest.consider({row_blocks, channel_blocks, at_once, chunk, panel, shares_filter},
                        {row_blocks * channel_blocks, longest * tasks_worth, longest});
    };
    partitioner.for_each_count(ceil_div(rows, std::max<int64_t>(at_once / across, 1)), rows,
                               channel_blocks, work, try_rows);
    return at_once == most_tiles;
  };
  const int64_t chunk =
      even_part(in, shares_filter ? kChannelsForSharedFilter : kChannelsForOwnFilter, kSliceRows);
  for (const int64_t panel : {panel_width(out), int64_t{kLanes}}) {
    const int64_t panels = ceil_div(out, panel),
                  fewest = std::min(panels, ceil_div(out, kBlockChannels));
    for (int64_t blocks = fewest; true; blocks = std::min(panels, 2 * blocks)) {
      if (!try_channels(panel, blocks, chunk))
        try_channels(panel, blocks, round_up(chunk / 2, kSliceRows));
      if (blocks == panels) break;
    }
    if (quickest.estimate().tasks >= partitioner.busy_threads(work)) break;
  }
  const FilteringCut& cut = quickest.cut();
  const Work shared = kWindowWork * (shares_filter ? in * vectors_of(out) : 0);
  return {even_edges(rows, cut.row_blocks),
          even_edges(out, cut.channel_blocks, cut.panel),
          cut.tiles_at_once,
          cut.channels_at_once,
          cut.panel,
          shares_filter,
          partitioner.span(quickest.estimate()) + shared * (1.0 / partitioner.threads)};
}

GradCutting cut_filter_grad(const ConvolutionSpec& spec, const Tiling& tiling) {
  const Partitioner& partitioner = spec.partitioner;
  const int64_t tiles = spec.result_images() * tiling.down() * tiling.across();
  const int64_t in = tiling.stacked_channels(), out = spec.result.channels,
                room = floats_per_point(spec);
  const int64_t most_parts = std::min(
      ceil_div(tiles, kTileRows), Partitioner::most_parts(kTaps * in * out, spec.image_floats()));
  const Work work = gemms(out, in, tiles, tiles, panel_width(in));

  Quickest<GradCut> quickest(partitioner, work);
  const auto try_sides = [&](int64_t out_side, int64_t in_side) {
    const int64_t unit = std::min(in_side, panel_width(in));
    const int64_t out_blocks = ceil_div(out, out_side);
    const int64_t in_blocks = std::min(ceil_div(in, in_side), ceil_div(in, unit));
    const int64_t height = largest_part(out, out_blocks, kLanes),
                  width = largest_part(in, in_blocks, unit);
    const int64_t fitting =
        (room - height * odd_lines(width)) / (odd_lines(height) + odd_lines(width));
    const bool is_smallest = out_side == kLineFloats && in_side == kLineFloats;
    if (fitting < kTileRows && !is_smallest) return;
    const int64_t at_once = std::clamp<int64_t>(fitting, kTileRows, kTilesForFilterGrad);
    partitioner.for_each_count(1, most_parts, out_blocks * in_blocks, work, [&](int64_t parts) {
      const int64_t own_tiles = largest_part(tiles, parts);
      const Work longest =
          gemms(height, width, own_tiles, at_once, unit) +
          (kPatchWork * vectors_of(width) + kTileWork * vectors_of(height)) * own_tiles +
          kWindowWork * (height * vectors_of(width)) +
          Work::elements(parts == 1 ? 0 : kTaps * height * width);
      const double tasks_worth =
          static_cast<double>(parts * out * in) / static_cast<double>(height * width);
      quickest.consider({out_blocks, in_blocks, unit, parts, at_once},
                        {out_blocks * in_blocks * parts, longest * tasks_worth, longest});
    });
  };
  for (int64_t side = kBlockChannels; side >= kLineFloats; side /= 2) {
    try_sides(side, side);
    if (side > kLineFloats) try_sides(side / 2, side);
  }
  const GradCut& cut = quickest.cut();
  return {even_edges(out, cut.out_blocks, kLanes), even_edges(in, cut.in_blocks, cut.in_unit),
          even_edges(tiles, cut.parts), cut.tiles_at_once, partitioner.span(quickest.estimate())};
}

}  // namespace markstep::kernels::winograd
