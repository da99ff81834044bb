// The filter's gradient. At each point it is a sum over all tiles, of the result's gradient there
// times the patch there. A task takes a block of the channels on each side, and some of the tiles.
#include <atomic>

#include "kernels/conv/methods.h"
#include "kernels/gemm/partial_sums.h"
#include "kernels/gemm/tile.h"
#include "kernels/winograd/tiles.h"
#include "kernels/winograd/winograd.h"

namespace markstep::kernels::winograd {
namespace {

constexpr int64_t kGradBlockChannels = 128, kTilesAtOnce = 64;

struct GradCutting {
  Sizes out, in, tiles;

  GradCutting(const ConvolutionSpec& spec, int64_t tile_count) {
    const int64_t unit = panel_width(spec.image.channels);
    const int64_t most_parts = ceil_div(tile_count, kTilesAtOnce);
    const int64_t least_tasks = spec.threads == 1 ? 1 : 2 * spec.threads;
    for (int64_t side = kGradBlockChannels;; side /= 2) {
      out = even_edges(spec.result.channels, ceil_div(spec.result.channels, side), kLanes);
      in = even_edges(spec.image.channels, ceil_div(spec.image.channels, side), unit);
      if (side <= kLanes || block_count() * most_parts >= least_tasks) break;
    }
    // Each part pays for transforming its sums back.
    const int64_t wanted =
        std::max(least_tasks, tasks_for(block_count() * most_parts, 4, spec.threads));
    tiles = even_edges(tile_count, std::min(most_parts, ceil_div(wanted, block_count())));
  }

  int64_t block_count() const { return (std::ssize(out) - 1) * (std::ssize(in) - 1); }
  int64_t part_count() const { return std::ssize(tiles) - 1; }
};

double cost_of(const ConvolutionSpec& spec, const GradCutting& cutting) {
  const int64_t in = ceil_div(spec.image.channels, kLanes), out = spec.result.channels;
  const int64_t tasks = cutting.block_count() * cutting.part_count();
  const double each_tile =
      static_cast<double>(kPoints * out * in) +
      kPatchCost * static_cast<double>(in * (std::ssize(cutting.out) - 1)) +
      kTileCost * static_cast<double>(ceil_div(out, kLanes) * (std::ssize(cutting.in) - 1));
  const double total =
      static_cast<double>(cutting.tiles.back()) * each_tile +
      (kWindowCost + kPoints * kSumCost) * static_cast<double>(cutting.part_count() * out * in);
  return total * static_cast<double>(round_up(tasks, spec.threads)) / static_cast<double>(tasks);
}

class FilterGrad final : public Product {
 public:
  FilterGrad(const ConvolutionSpec& spec, const Tiling& tiling, GradCutting cutting)
      : tiling_(tiling), cutting_(std::move(cutting)), direct_(kernels::make_filter_grad(spec)) {}

  int64_t task_count() const override { return cutting_.block_count() * cutting_.part_count(); }

  void run(const ProductOperands& operands, Workers& workers) const override {
    const Scratch::Frame frame(workers.scratch());
    const int64_t size = tiling_.tiled.channels * kWindow * kWindow * tiling_.read.channels;
    const PartialSums sums(operands.result, size, cutting_.part_count(), workers.scratch());
    std::atomic<bool> is_finite = true;
    workers.run(task_count(), [&](int64_t task, Scratch& scratch) {
      const int64_t part = task / cutting_.block_count(), block = task % cutting_.block_count();
      const auto range = [](const Sizes& edges, int64_t index) {
        return Range{edges[index], edges[index + 1]};
      };
      const int64_t across = std::ssize(cutting_.in) - 1;
      const Range out = range(cutting_.out, block / across),
                  in = range(cutting_.in, block % across);
      const Points points(out.size(), in.size(), scratch);
      multiply(operands, range(cutting_.tiles, part), out, in, points, scratch);
      if (!transform_back(points, out, in, sums.part(part))) is_finite = false;
    });
    if (!is_finite) return direct_->run(operands, workers);
    sums.add_up(workers);
  }

 private:
  void multiply(const ProductOperands& operands, Range all, Range out, Range in, const Points& sums,
                Scratch& scratch) const {
    const int64_t at_once = even_part(all.size(), kTilesAtOnce);
    const Points slopes(at_once, out.size(), scratch), patches(at_once, in.size(), scratch);
    for (int64_t first = all.first; first < all.last; first += at_once) {
      const Range tiles{first, std::min(first + at_once, all.last)};
      tiles_to_points(tiling_, operands.a.data, tiles, out, slopes);
      patches_to_points(tiling_, operands.b, tiles, in, patches);
      for (int point = 0; point < kPoints; ++point) {
        multiply_paired({slopes.at(point), slopes.row_stride, out.size(), tiles.size(),
                         patches.at(point), patches.row_stride},
                        {sums.at(point), round_up(in.size(), kLanes), first != all.first},
                        sums.row_stride);
      }
    }
  }

  bool transform_back(const Points& points, Range out, Range in, float* filter) const {
    const int64_t channels = tiling_.read.channels, stride = points.point_stride;
    FiniteCheck check;
    for (int64_t row = 0; row < out.size(); ++row) {
      float* to = filter + (out.first + row) * kWindow * kWindow * channels + in.first;
      for_each_vector(in.size(), [&](int64_t at, int64_t lanes) MS_INLINE {
        const float* from = points.data + row * points.row_stride + at;
        // The points are read in the order of memory, which transposes the window.
        transform<kPatch>(
            kPointsToWindow,
            [&](int /*x*/, int /*y*/)
                MS_INLINE { return load(std::exchange(from, opaque(from + stride))); },
            [&](int x, int y, Vec value) MS_INLINE {
              if (x != 1 && y != 1) check.add(value);
              store(to + (y * kWindow + x) * channels + at, value, lanes);
            });
      });
    }
    return check.passed();
  }

  Tiling tiling_;
  GradCutting cutting_;
  std::unique_ptr<Product> direct_;
};

}  // namespace

std::unique_ptr<Product> make_filter_grad(const ConvolutionSpec& spec, double budget) {
  const Tiling tiling{spec.image, spec.result, spec.rows.padding, spec.columns.padding};
  GradCutting cutting(spec, spec.batch * tiling.down() * tiling.across());
  if (cost_of(spec, cutting) > budget) return nullptr;
  return std::make_unique<FilterGrad>(spec, tiling, std::move(cutting));
}

}  // namespace markstep::kernels::winograd
