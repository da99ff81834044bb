// The filter's gradient. At each of the 36 points it is a sum over all tiles of the transformed
// gradient times the transformed patch. A task takes a block of the input channels, a block of the
// result channels, and some of the tiles.
#include <cmath>

#include "backends/cpu/kernels/gemm/partial_sums.h"
#include "backends/cpu/kernels/gemm/tile.h"
#include "backends/cpu/kernels/winograd/cutting.h"
#include "backends/cpu/kernels/winograd/direct_sums.h"
#include "backends/cpu/kernels/winograd/rounding.h"
#include "backends/cpu/kernels/winograd/winograd.h"

namespace markstep::kernels::winograd {
namespace {

// What `error_bound` needs to know of one task's operands. The gradient is the one to be measured
// by its norm, since a few of its elements often dwarf the rest.
struct ChannelSizes {
  double* gradient_squares;
  float* image_maxima;
  float additions = 0;

  ChannelSizes(int64_t out, int64_t in, Scratch& scratch)
      : gradient_squares(scratch.take<double>(out)),
        image_maxima(scratch.take<float>(round_up(in, kLanes))) {
    std::fill_n(gradient_squares, out, 0.0);
    std::fill_n(image_maxima, round_up(in, kLanes), 0.0F);
  }

  void add(const Points& gradients, const Points& patches, int64_t tiles, int64_t out,
           int64_t in) const {
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const float* largest = gradients.maxima(tile);
      for (int64_t at = 0; at < out; ++at)
        gradient_squares[at] += double{largest[at]} * largest[at];
      for (int64_t at = 0; at < in; at += kLanes) {
        store(image_maxima + at,
              larger_magnitude(load(image_maxima + at), load(patches.maxima(tile) + at)));
      }
    }
  }
};

class FilterGrad final : public Contraction {
 public:
  FilterGrad(const ConvolutionSpec& spec, const Tiling& tiling, GradCutting cutting)
      : tiling_(tiling),
        cutting_(std::move(cutting)),
        vectors_(ceil_div(tiling.stacked_channels(), kLanes)),
        direct_(spec, tiling) {}

  int64_t task_count() const override { return cutting_.block_count() * cutting_.part_count(); }

  void run(const ContractionOperands& operands, ThreadPool& workers) const override {
    Scratch& own = workers.scratch();
    const Scratch::Frame frame(own);
    const int64_t rows = tiling_.tiled.channels, parts = cutting_.part_count();
    const PartialSums sums(operands.result, rows * row_length(), parts, own);
    // The bounds of the parts add up as their sums do. A single part is checked while it is still
    // in registers, and stores none.
    const int64_t bound_count = parts == 1 ? 0 : rows * vectors_ * kLanes;
    const PartialSums bounds(own.take<float>(bound_count), bound_count, parts, own);
    auto* doubtful_taps = own.take<uint16_t>(rows * vectors_);
    workers.run(task_count(), [&](int64_t task, Scratch& scratch) {
      const int64_t part = task / cutting_.block_count(), block = task % cutting_.block_count();
      const auto range = [](const Sizes& edges, int64_t index) {
        return Range{edges[index], edges[index + 1]};
      };
      const int64_t across = std::ssize(cutting_.in) - 1;
      const Range out = range(cutting_.out, block / across),
                  in = range(cutting_.in, block % across);
      const Points points(out.size(), in.size(), scratch);
      const ChannelSizes sizes =
          multiply(operands, range(cutting_.tiles, part), out, in, points, scratch);
      transform_back(points, sizes, out, in, sums.part(part),
                     parts == 1 ? nullptr : bounds.part(part), doubtful_taps);
    });
    if (parts > 1) {
      sums.add_up(workers);
      bounds.add_up(workers);
      for_each_range(workers, rows * vectors_, kTaps * kLanes, [&](int64_t first, int64_t last) {
        for (int64_t at = first; at < last; ++at)
          doubtful_taps[at] =
              find_doubtful(operands.result, at, load(bounds.part(0) + at * kLanes));
      });
    }
    direct_.recompute({doubtful_taps, doubtful_taps + rows * vectors_}, operands, workers);
  }

 private:
  int64_t row_length() const { return kTaps * tiling_.stacked_channels(); }

  ChannelSizes multiply(const ContractionOperands& operands, Range all, Range out, Range in,
                        const Points& sums, Scratch& scratch) const {
    const int64_t at_once = even_part(all.size(), cutting_.tiles_at_once);
    const Points gradients(at_once, out.size(), scratch), patches(at_once, in.size(), scratch);
    ChannelSizes sizes(out.size(), in.size(), scratch);
    sizes.additions = static_cast<float>(at_once + ceil_div(all.size(), at_once));
    for (int64_t first = all.first; first < all.last; first += at_once) {
      const Range tiles{first, std::min(first + at_once, all.last)};
      tiles_to_points(tiling_, operands.a.data, tiles, out, gradients);
      patches_to_points(tiling_, operands.b, tiles, in, patches);
      sizes.add(gradients, patches, tiles.size(), out.size(), in.size());
      for (int point = 0; point < kPoints; ++point) {
        multiply_transposed({gradients.at(point), gradients.row_stride, out.size(), tiles.size(),
                             patches.at(point), patches.row_stride},
                            {sums.at(point), round_up(in.size(), kLanes), first != all.first},
                            sums.row_stride);
      }
    }
    return sizes;
  }

  // Writes the error bounds if it is given room for them, and otherwise the doubtful taps.
  void transform_back(const Points& points, const ChannelSizes& sizes, Range out, Range in,
                      float* filter, float* bounds, uint16_t* doubtful_taps) const {
    const int64_t channels = tiling_.read.channels, stride = points.point_stride;
    for (int64_t row = 0; row < out.size(); ++row) {
      const auto norm = static_cast<float>(std::sqrt(sizes.gradient_squares[row]));
      for_each_vector(in.size(), [&](int64_t at, int64_t lanes) MS_INLINE {
        const float* from = points.data + row * points.row_stride + at;
        float* to = filter + tiling_.weight_index(out.first + row, 0, in.first + at);
        DoubtCheck screen;
        // The points are read in the order of memory, which transposes the window.
        const Vec largest_sum = transform<kPatch>(
            kPointsToWindow,
            [&](int /*x*/, int /*y*/)
                MS_INLINE { return load(std::exchange(from, opaque(from + stride))); },
            [&](int x, int y, Vec value) MS_INLINE {
              screen.add(y, x != 1 && y != 1, value);
              store(to + (y * kWindow + x) * channels, value, lanes);
            },
            kWindowGainAtB);
        const Vec bound =
            error_bound(norm * load(sizes.image_maxima + at), largest_sum, sizes.additions);
        const int64_t vector = (out.first + row) * vectors_ + (in.first + at) / kLanes;
        if (bounds != nullptr) return store(bounds + vector * kLanes, bound);
        doubtful_taps[vector] =
            screen.finds_doubt(bound, lanes) ? find_doubtful(filter, vector, bound) : 0;
      });
    }
  }

  // A bit for each tap at which this vector of channels has a doubtful result.
  uint16_t find_doubtful(const float* filter, int64_t vector, Vec bound) const {
    const int64_t channels = tiling_.read.channels, first = vector % vectors_ * kLanes;
    const int64_t lanes = std::min<int64_t>(tiling_.stacked_channels() - first, kLanes);
    const float* weights = filter + tiling_.weight_index(vector / vectors_, 0, first);
    uint16_t taps = 0;
    for (int tap = 0; tap < kTaps; ++tap) {
      if (doubtful_lanes(load(weights + tap * channels, lanes), bound, lanes) != 0)
        taps |= 1 << tap;
    }
    return taps;
  }

  Tiling tiling_;
  GradCutting cutting_;
  int64_t vectors_;  // Of the stacked channels.
  DirectWeights direct_;
};

}  // namespace

std::unique_ptr<Contraction> make_filter_grad(const ConvolutionSpec& spec, Work budget) {
  const Tiling tiling{
      spec.input, spec.result, spec.rows.padding, spec.columns.padding, {spec.planes, true}};
  GradCutting cutting = cut_filter_grad(spec, tiling);
  if (cutting.time.amount > budget.amount) return nullptr;
  return std::make_unique<FilterGrad>(spec, tiling, std::move(cutting));
}

}  // namespace markstep::kernels::winograd
