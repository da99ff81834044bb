// The forward pass and the input gradient. A task completes whole rows of tiles, for some of the
// written channels.
#include <cmath>

#include "backends/cpu/kernels/winograd/cutting.h"
#include "backends/cpu/kernels/winograd/direct_sums.h"
#include "backends/cpu/kernels/winograd/winograd.h"

namespace markstep::kernels::winograd {
namespace {

Tiling tiling_of(const OrientedConvolution& conv) {
  const auto reach = [&](const Window& window) {
    return conv.is_forward ? window.padding : kWindow - 1 - window.padding;
  };
  return {conv.read, conv.written, reach(conv.rows), reach(conv.columns), conv.stack};
}

// At each point, panels of the GEMM's B for these read and written channels.
struct FilterPoints {
  Range read, written;
  Points points;
  // For each slice of the read channels and each written channel, the sum of the squared weights.
  float* squares;

  FilterPoints(Range read, Range written, Scratch& scratch)
      : read(read),
        written(written),
        points(1, read.size() * round_up(written.size(), kLanes), scratch),
        squares(scratch.take<float>(ceil_div(read.size(), kSliceRows) *
                                    round_up(written.size(), kLanes))) {}

  float* panel(int64_t point, int64_t column) const {
    return points.at(point) + (column - written.first) * read.size();
  }
  float* squares_at(int64_t channel, int64_t column) const {
    return squares + (channel - read.first) / kSliceRows * round_up(written.size(), kLanes) +
           column - written.first;
  }
};

class Filtering final : public Contraction {
 public:
  Filtering(const OrientedConvolution& conv, const Tiling& tiling, Cutting cutting)
      : conv_(conv),
        tiling_(tiling),
        cutting_(std::move(cutting)),
        panel_(cutting_.panel),
        direct_(conv, tiling) {}

  Blocks blocks() const override {
    Blocks all{{}, cutting_.channels};
    for (const int64_t row : cutting_.tile_rows) {
      all.rows.push_back(tiling_.line_of(row) * conv_.written.width);
    }
    return all;
  }

  void run(const ContractionOperands& operands, ThreadPool& workers) const override {
    const Scratch::Frame frame(workers.scratch());
    std::optional<FilterPoints> shared;
    if (cutting_.shares_filter) {
      const int64_t out = conv_.written.channels;
      shared.emplace(Range{0, tiling_.stacked_channels()}, Range{0, out}, workers.scratch());
      for_each_panel_slice(workers, ceil_div(out, panel_), tiling_.stacked_channels(),
                           kPoints * panel_, [&](int64_t panel, int64_t first, int64_t last) {
                             transform_panel(operands.b, {first, last}, panel * panel_, *shared);
                           });
    }
    workers.run(cutting_.row_blocks() * cutting_.channel_blocks(),
                [&](int64_t block, Scratch& scratch) {
                  run_block(operands, block, shared ? &*shared : nullptr, scratch);
                  if (operands.epilogue) operands.epilogue(block, scratch);
                });
  }

 private:
  void transform_panel(const float* filter, Range read, int64_t column,
                       const FilterPoints& to) const {
    const int64_t columns = std::min(panel_, to.written.last - column);
    const int64_t width = round_up(columns, kLanes), stride = to.points.point_stride;
    // A slice of the filter's channels is transposed at a time, which fits in L1.
    alignas(kAlignment) float taps[kTaps][kSliceRows * kMostTileVectors * kLanes];
    float* row = to.panel(0, column) + (read.first - to.read.first) * width;
    for (int64_t first = read.first; first < read.last; first += kSliceRows) {
      const int64_t count = std::min(kSliceRows, read.last - first);
      float* squares = to.squares_at(first, column);
      std::fill_n(squares, width, 0.0F);
      tiling_.for_each_plane({first, first + count}, [&](int64_t plane, Range own, int64_t offset) {
        for (int tap = 0; tap < kTaps; ++tap) {
          pack_rows(conv_.weights(filter, 0, plane * kTaps + tap).from(own.first, column),
                    own.size(), columns, taps[tap] + offset * width, width);
        }
      });
      for (int64_t at = 0, lane = 0; at < count * width; at += kLanes, row += kLanes) {
        float* point = row;
        Vec own_squares = {};
        transform<kWindow>(
            kWindowToPoints,
            [&](int y, int x) MS_INLINE {
              const Vec weight = load(taps[y * kWindow + x] + at);
              own_squares += weight * weight;
              return weight;
            },
            [&](int /*y*/, int /*x*/, Vec value) MS_INLINE {
              store(point, value);
              __builtin_prefetch(point + kLineFloats, 1);
              point = opaque(point + stride);
            });
        store(squares + lane, load(squares + lane) + own_squares);
        lane = lane + kLanes == width ? 0 : lane + kLanes;
      }
    }
  }

  void run_block(const ContractionOperands& operands, int64_t block, const FilterPoints* shared,
                 Scratch& scratch) const {
    const Scratch::Frame frame(scratch);
    const int64_t* row = &cutting_.tile_rows[block / cutting_.channel_blocks()];
    const int64_t* column = &cutting_.channels[block % cutting_.channel_blocks()];
    const Range pixels = tiling_.read_pixels({row[0], row[1]}), written{column[0], column[1]};
    const float* image = operands.a.fetch(pixels.first, pixels.last, conv_.read.channels, scratch);
    const Range all{row[0] * tiling_.across(), row[1] * tiling_.across()};
    const int64_t at_once = even_part(all.size(), cutting_.tiles_at_once + kTileRows, kTileRows);
    const Range lines{tiling_.line_of(row[0]), tiling_.line_of(row[1])};
    auto* const doubtful = scratch.take<Doubtful>(lines.size() * conv_.written.width *
                                                  ceil_div(written.size(), kLanes));
    Doubtful* doubtful_end = doubtful;
    for (int64_t first = all.first; first < all.last; first += at_once) {
      const Scratch::Frame tiles_frame(scratch);
      const Range tiles{first, std::min(first + at_once, all.last)};
      const Points sums(tiles.size(), written.size(), scratch);
      const OperandSizes sizes = multiply(image, operands.b, shared, tiles, written, sums, scratch);
      doubtful_end =
          points_to_tiles(tiling_, sums, tiles, written, sizes, operands.result, doubtful_end);
    }
    direct_.recompute({doubtful, doubtful_end}, lines, written,
                      {{image}, operands.b, operands.result}, scratch);
  }

  OperandSizes multiply(const float* image, const float* filter, const FilterPoints* shared,
                        Range tiles, Range written, const Points& sums, Scratch& scratch) const {
    const int64_t in = tiling_.stacked_channels(), count = tiles.size();
    const int64_t chunk = cutting_.channels_at_once;
    const int64_t width = round_up(written.size(), kLanes);
    auto *maxima = scratch.take<float>(count), *norms = scratch.take<float>(width);
    std::fill_n(maxima, count, 0.0F);
    std::fill_n(norms, width, 0.0F);
    const Points patches(count, chunk, scratch);
    auto *a_rows = scratch.take<int64_t>(count), *c_rows = scratch.take<int64_t>(count);
    for (int64_t tile = 0; tile < count; ++tile) {
      a_rows[tile] = tile * patches.row_stride;
      c_rows[tile] = tile * sums.row_stride;
    }
    for (int64_t first = 0; first < in; first += chunk) {
      const Scratch::Frame frame(scratch);
      const Range read{first, std::min(first + chunk, in)};
      const FilterPoints weights =
          shared != nullptr ? *shared : FilterPoints(read, written, scratch);
      for (int64_t at = written.first; at < written.last && shared == nullptr; at += panel_) {
        transform_panel(filter, read, at, weights);
      }
      patches_to_points(tiling_, image, tiles, read, patches);
      raise_maxima(patches, count, read.size(), maxima);
      for (int64_t channel = read.first; channel < read.last; channel += kSliceRows) {
        const float* squares = weights.squares_at(channel, written.first);
        for (int64_t at = 0; at < width; ++at) norms[at] += squares[at];
      }
      const Segment depth{0, first - weights.read.first, read.size()};
      for (int point = 0; point < kPoints; ++point) {
        for (int64_t at = written.first; at < written.last; at += panel_) {
          multiply_rows(patches.at(point), {a_rows, c_rows, count, {&depth, 1}},
                        weights.panel(point, at),
                        {sums.at(point) + at - written.first, std::min(panel_, written.last - at),
                         first != 0});
        }
      }
    }
    for (int64_t at = 0; at < width; ++at) norms[at] = std::sqrt(norms[at]);
    return {maxima, norms, static_cast<float>(std::min(chunk, in) + ceil_div(in, chunk))};
  }

  // Raises each tile's maximum to the largest magnitude in its patch, at any channel.
  static void raise_maxima(const Points& patches, int64_t tiles, int64_t channels, float* maxima) {
    for (int64_t tile = 0; tile < tiles; ++tile) {
      Vec largest = splat(maxima[tile]);
      for (int64_t at = 0; at < channels; at += kLanes)
        largest = larger_magnitude(largest, load(patches.maxima(tile) + at));
      maxima[tile] = lane_maximum(largest);
    }
  }

  OrientedConvolution conv_;
  Tiling tiling_;
  Cutting cutting_;
  int64_t panel_;
  DirectPixels direct_;
};

}  // namespace

std::unique_ptr<Contraction> make_filtering(const ConvolutionSpec& spec, Work budget) {
  const OrientedConvolution conv(spec);
  const Tiling tiling = tiling_of(conv);
  Cutting cutting = cut_filtering(conv, tiling);
  const bool leaves_threads_idle =
      cutting.row_blocks() * cutting.channel_blocks() <
      spec.partitioner.busy_threads(cutting.time * spec.partitioner.threads);
  if (leaves_threads_idle || cutting.time.amount > budget.amount) return nullptr;
  return std::make_unique<Filtering>(conv, tiling, std::move(cutting));
}

}  // namespace markstep::kernels::winograd
