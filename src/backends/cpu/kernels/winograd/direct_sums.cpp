#include "backends/cpu/kernels/winograd/direct_sums.h"

#include <bit>

#include "backends/cpu/kernels/conv/methods.h"
#include "backends/cpu/kernels/gemm/partial_sums.h"

namespace markstep::kernels::winograd {
namespace {

// These are the costs of one term of a sum, in the time of one vector multiply-add. In a
// channels-last filter the weights of one sum are adjacent for the forward pass, but each is in its
// own cache line for the input gradient. The GEMM must first pack each vector of weights.
constexpr double kAdjacentTermCost = 0.5, kStridedTermCost = 12, kPackingCost = 24;
// The GEMM makes this many vectors of a filter's gradient in the time that one takes on its own.
constexpr int64_t kLoneVectorCost = 4;

// It adds in the same order at any stride. A filter's layout thus changes no bit of a result, and a
// run that resumes from a checkpoint repeats the straight run.
Vec lane_products(const float* pixel, const float* weights, int64_t stride, int64_t channels) {
  Vec total = {};
  for_each_vector(channels, [&](int64_t at, int64_t lanes) MS_INLINE {
    Vec factors = {};
    if (stride == 1) {
      factors = load(weights + at, lanes);
    } else {
      for (int lane = 0; lane < lanes; ++lane) factors[lane] = weights[(at + lane) * stride];
    }
    total += load(pixel + at, lanes) * factors;
  });
  return total;
}

}  // namespace

void DirectPixels::recompute(std::span<const Doubtful> results, Range lines, Range channels,
                             const ContractionOperands& operands, Scratch& scratch) const {
  if (results.empty()) return;
  const Scratch::Frame frame(scratch);
  const int64_t first_pixel = lines.first * conv_.written.width;
  const int64_t pixel_count = lines.size() * conv_.written.width;
  auto* is_doubtful = scratch.take<bool>(pixel_count);
  std::fill_n(is_doubtful, pixel_count, false);
  double elements = 0, pixels = 0;
  for (const auto [first, lanes] : results) {
    elements += std::popcount(lanes);
    if (!std::exchange(is_doubtful[first / conv_.written.channels - first_pixel], true)) ++pixels;
  }

  // On a sparse image a pixel is doubtful at all its channels, and the GEMM is then far quicker.
  const auto vectors = static_cast<double>(ceil_div(channels.size(), kLanes));
  if (elements * (conv_.is_forward ? kAdjacentTermCost : kStridedTermCost) >
      vectors * (pixels + kPackingCost)) {
    return direct_.run_pixels(operands, {lines.first, lines.last, channels.first, channels.last},
                              is_doubtful, scratch);
  }
  for (const auto [first, lanes] : results) {
    for (uint32_t left = lanes; left != 0; left &= left - 1) {
      const int64_t element = first + std::countr_zero(left);
      operands.result[element] = sum(operands.a.data, operands.b, element);
    }
  }
}

float DirectPixels::sum(const float* image, const float* filter, int64_t element) const {
  const ImageSize read = conv_.read, written = conv_.written;
  const int64_t pixel = element / written.channels;
  const int64_t top = pixel / written.width % written.height - tiling_.top;
  const int64_t left = pixel % written.width - tiling_.left;
  Vec total = {};
  for (int64_t tap = 0; tap < conv_.taps(); ++tap) {
    const auto source = tiling_.planes.source(pixel / written.pixels(), tap / kTaps);
    const int64_t y = top + tap % kTaps / kWindow, x = left + tap % kWindow;
    if (!source || y < 0 || y >= read.height || x < 0 || x >= read.width) continue;
    const StridedMatrix weights = conv_.weights(filter, 0, tap).from(0, element % written.channels);
    total += lane_products(image + *source * read.elements() + (y * read.width + x) * read.channels,
                           weights.data, weights.row_stride, read.channels);
  }
  return lane_sum(total);
}

DirectWeights::DirectWeights(const ConvolutionSpec& spec, const Tiling& tiling)
    : partitioner_(spec.partitioner),
      images_(spec.result_images()),
      tiling_(tiling),
      direct_(kernels::make_filter_grad(spec)) {}

void DirectWeights::recompute(std::span<const uint16_t> doubtful_taps,
                              const ContractionOperands& operands, ThreadPool& workers) const {
  int64_t count = 0;
  for (const uint16_t taps : doubtful_taps) count += taps == 0 ? 0 : std::popcount(taps);
  if (count == 0) return;
  if (count * kLoneVectorCost > kTaps * std::ssize(doubtful_taps)) {
    return direct_->run(operands, workers);
  }

  const Scratch::Frame frame(workers.scratch());
  const int64_t channels = tiling_.stacked_channels(), across = ceil_div(channels, kLanes);
  auto* vectors = workers.scratch().take<WeightVector>(count);
  for (int64_t at = 0, found = 0; found < count; ++at) {
    for (uint32_t left = doubtful_taps[at]; left != 0; left &= left - 1) {
      vectors[found++] = {at / across, std::countr_zero(left), at % across * kLanes};
    }
  }
  // A task serves all the vectors from one line before it reads the next, so the images are read
  // from memory once.
  const int64_t lines = images_ * tiling_.tiled.height;
  const Work work = Work::elements(count * lines * tiling_.tiled.width * kLanes);
  const Sizes parts = even_edges(
      lines, partitioner_.parts(work, count * kLanes,
                                images_ * (tiling_.read.elements() + tiling_.tiled.elements())));
  const int64_t part_count = std::ssize(parts) - 1;
  const Sizes groups = even_edges(count, partitioner_.tasks(work) / part_count);
  auto* totals = workers.scratch().take<float>(count * kLanes);
  const PartialSums sums(totals, count * kLanes, part_count, workers.scratch());
  workers.run(part_count * (std::ssize(groups) - 1), [&](int64_t task, Scratch& /*scratch*/) {
    const int64_t part = task % part_count, *group = &groups[task / part_count];
    std::fill(sums.part(part) + group[0] * kLanes, sums.part(part) + group[1] * kLanes, 0.0F);
    for (int64_t line = parts[part]; line < parts[part + 1]; ++line) {
      for (int64_t at = group[0]; at < group[1]; ++at) {
        float* total = sums.part(part) + at * kLanes;
        store(total, load(total) + sum_over_line(operands, vectors[at], line));
      }
    }
  });
  sums.add_up(workers);
  for (int64_t at = 0; at < count; ++at) {
    const auto [out, tap, in] = vectors[at];
    store(operands.result + tiling_.weight_index(out, tap, in), load(totals + at * kLanes),
          channels - in);
  }
}

Vec DirectWeights::sum_over_line(const ContractionOperands& operands, WeightVector weights,
                                 int64_t line) const {
  const ImageSize image = tiling_.read, result = tiling_.tiled;
  const int64_t y = line % result.height - tiling_.top + weights.tap / kWindow;
  const auto source = tiling_.planes.source(line / result.height, weights.in / image.channels);
  if (!source || y < 0 || y >= image.height) return Vec{};
  const int64_t channel = weights.in % image.channels;
  const int64_t shift = weights.tap % kWindow - tiling_.left, lanes = image.channels - channel;
  const float* gradient = operands.a.data + line * result.width * result.channels + weights.out;
  const float* pixels =
      operands.b + *source * image.elements() + y * image.width * image.channels + channel;
  const int64_t end = std::min(result.width, image.width - shift);
  Vec total = {};
  for (int64_t x = std::max<int64_t>(-shift, 0); x < end; ++x) {
    total += gradient[x * result.channels] * load(pixels + (x + shift) * image.channels, lanes);
  }
  return total;
}

}  // namespace markstep::kernels::winograd
