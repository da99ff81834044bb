// Convolutions with too few channels to fill a SIMD vector. A task transposes a few whole samples
// so that each lane holds one sample, which keeps every lane busy at any channel count.
#include "backends/cpu/kernels/conv/methods.h"
#include "backends/cpu/kernels/conv/taps.h"
#include "backends/cpu/kernels/gemm/partial_sums.h"

namespace markstep::kernels {
namespace {

// A sample's images may have this many elements, so a task holds at most 1.5 MiB of them.
constexpr int64_t kMostHeldElements = int64_t{12} << 10;
// The unit of these costs is the time of one vector multiply-add.
constexpr double kTransposeCost = 6, kTileCost = 10, kPartialStoreCost = 30, kWindowCopyCost = 100,
                 kVectorCopyCost = 12;
constexpr double kMargin = 0.85;

// The forward pass and the input gradient, by the GEMM micro-kernel. The filter is its A, and the
// image is its panel.
class ConvolutionParams final : public Contraction {
 public:
  static constexpr int64_t kSamples = int64_t{2} * kLanes;

  explicit ConvolutionParams(const ConvolutionSpec& spec)
      : conv_(spec), taps_(conv_), depth_(spec.taps() * conv_.read.channels) {
    for (int64_t channel = 0; channel < conv_.written.channels; ++channel) {
      filter_rows_.push_back(channel * depth_);
      result_rows_.push_back(channel * kSamples);
    }
  }

  Blocks blocks() const override {
    const int64_t pixels = conv_.written.pixels();
    return {edges(conv_.batch * pixels, kSamples * pixels), {0, conv_.written.channels}};
  }

  void run(const ContractionOperands& operands, ThreadPool& workers) const override {
    const Scratch::Frame frame(workers.scratch());
    const int64_t in = conv_.read.channels, out = conv_.written.channels,
                  pixels = conv_.read.pixels();
    auto* filter = workers.scratch().take<float>(out * depth_);
    for (int64_t tap = 0; tap < conv_.taps(); ++tap) {
      const StridedMatrix weights = conv_.weights(operands.b, 0, tap);
      copy_rows({weights.data, weights.column_stride, weights.row_stride}, out, in,
                filter + tap * in, depth_);
    }
    workers.run(ceil_div(conv_.batch, kSamples), [&](int64_t block, Scratch& scratch) {
      const int64_t first = block * kSamples, count = std::min(kSamples, conv_.batch - first);
      const int64_t size = conv_.read.elements();
      const float* images = operands.a.fetch(first * pixels, (first + count) * pixels, in, scratch);
      auto* turned = scratch.take<float>(size * kSamples);
      if (count < kSamples) std::fill_n(turned, size * kSamples, 0.0F);
      copy_rows({images + first * size, 1, size}, size, count, turned, kSamples);
      for (int64_t line = 0; line < conv_.written.height; ++line) {
        run_line(line, filter, turned, count, operands.result + first * conv_.written.elements(),
                 scratch);
      }
      if (operands.epilogue) operands.epilogue(block, scratch);
    });
  }

 private:
  void run_line(int64_t line, const float* filter, const float* turned, int64_t samples,
                float* result, Scratch& scratch) const {
    const Scratch::Frame frame(scratch);
    const int64_t width = conv_.written.width, length = width * conv_.written.channels;
    auto* sums = scratch.take<float>(length * kSamples);
    for (const RowGroup& pixels :
         taps_.rows_between(line * width, (line + 1) * width, scratch).groups) {
      auto* swapped = scratch.take<Segment>(std::ssize(pixels.segments));
      std::ranges::transform(pixels.segments, swapped, [](Segment each) {
        return Segment{each.b_row, each.a_offset, each.length};
      });
      const RowGroup channels{filter_rows_.data(),
                              result_rows_.data(),
                              conv_.written.channels,
                              {swapped, pixels.segments.size()}};
      for (int64_t at = 0; at < pixels.count; ++at) {
        multiply_rows(filter, channels, turned + pixels.a_rows[at] * kSamples,
                      {sums + (pixels.c_rows[at] - line * length) * kSamples, kSamples, false});
      }
    }
    copy_rows({sums, 1, kSamples}, samples, length, result + line * length,
              conv_.written.elements());
  }

  OrientedConvolution conv_;
  TapGroups taps_;
  int64_t depth_;
  Sizes filter_rows_, result_rows_;
};

// Each weight's gradient is a sum of products of vectors, whose lanes are added at the end.
class FilterGrad final : public Contraction {
 public:
  static constexpr int kChannels = 3, kWeights = 4;

  explicit FilterGrad(const ConvolutionSpec& spec)
      : spec_(spec),
        padded_{spec.input.height + 2 * spec.rows.padding,
                spec.input.width + 2 * spec.columns.padding, spec.input.channels},
        first_samples_(even_edges(spec.batch, parts_of(spec), kLanes)) {
    for (int64_t tap = 0; tap < spec.taps(); ++tap) {
      const int64_t pixel = tap / spec.columns.size * spec.rows.dilation * padded_.width +
                            tap % spec.columns.size * spec.columns.dilation;
      for (int64_t channel = 0; channel < padded_.channels; ++channel)
        sources_.push_back((pixel * padded_.channels + channel) * kLanes);
    }
  }

  int64_t task_count() const override { return std::ssize(first_samples_) - 1; }

  void run(const ContractionOperands& operands, ThreadPool& workers) const override {
    const Scratch::Frame frame(workers.scratch());
    const int64_t depth = std::ssize(sources_), out = spec_.result.channels,
                  size = spec_.result.elements();
    const PartialSums sums(operands.result, out * depth, task_count(), workers.scratch());
    workers.run(task_count(), [&](int64_t task, Scratch& scratch) {
      auto *image = scratch.take<float>(padded_.elements() * kLanes),
           *gradients = scratch.take<float>(size * kLanes);
      std::fill_n(sums.part(task), out * depth, 0.0F);
      for (int64_t first = first_samples_[task]; first < first_samples_[task + 1];
           first += kLanes) {
        const int64_t count = std::min<int64_t>(kLanes, spec_.batch - first);
        turn_padded(operands.b + first * spec_.input.elements(), count, image);
        pack_rows({operands.a.data + first * size, 1, size}, size, count, gradients, kLanes);
        for (int64_t channel = 0; channel < out; channel += kChannels) {
          for (int64_t weight = 0; weight < depth; weight += kWeights)
            add_tile(image, gradients, channel, weight, sums.part(task));
        }
      }
    });
    sums.add_up(workers);
  }

 private:
  static int64_t parts_of(const ConvolutionSpec& spec) {
    const int64_t weights = spec.taps() * spec.input.channels * spec.result.channels;
    return spec.partitioner.parts(Work::multiply_adds(spec.batch * spec.result.pixels() * weights) +
                                      Work::elements(spec.image_floats()),
                                  weights, spec.image_floats());
  }

  void turn_padded(const float* images, int64_t count, float* to) const {
    const int64_t length = spec_.input.width * padded_.channels;
    if (padded_.pixels() != spec_.input.pixels())
      std::fill_n(to, padded_.elements() * kLanes, 0.0F);
    for (int64_t line = 0; line < spec_.input.height; ++line) {
      const int64_t pixel = (line + spec_.rows.padding) * padded_.width + spec_.columns.padding;
      pack_rows({images + line * length, 1, spec_.input.elements()}, length, count,
                to + pixel * padded_.channels * kLanes, kLanes);
    }
  }

  // A tile at the edge repeats its last channel or weight.
  void add_tile(const float* image, const float* gradients, int64_t channel, int64_t weight,
                float* filter) const {
    const int64_t depth = std::ssize(sources_), out = spec_.result.channels,
                  pixel = padded_.channels * kLanes;
    const int64_t step = spec_.columns.stride * pixel, width = spec_.result.width;
    int64_t channels[kChannels], sources[kWeights];
    unrolled<kChannels>([&](auto i)
                            MS_INLINE { channels[i] = std::min(channel + i, out - 1) * kLanes; });
    unrolled<kWeights>([&](auto j)
                           MS_INLINE { sources[j] = sources_[std::min(weight + j, depth - 1)]; });
    Vec sums[kChannels][kWeights] = {};
    for (int64_t line = 0; line < spec_.result.height; ++line) {
      const float* window = image + line * spec_.rows.stride * padded_.width * pixel;
      for (int64_t left = width; left > 0;
           --left, window = opaque(window + step), gradients = opaque(gradients + out * kLanes)) {
        Vec factors[kChannels];
        unrolled<kChannels>([&](auto i) MS_INLINE { factors[i] = load(gradients + channels[i]); });
        unrolled<kWeights>([&](auto j) MS_INLINE {
          const Vec value = load(window + sources[j]);
          unrolled<kChannels>([&](auto i) MS_INLINE { sums[i][j] += factors[i] * value; });
        });
      }
    }
    unrolled<kChannels>([&](auto i) MS_INLINE {
      unrolled<kWeights>([&](auto j) MS_INLINE {
        if (channel + i < out && weight + j < depth)
          filter[(channel + i) * depth + weight + j] += lane_sum(sums[i][j]);
      });
    });
  }

  ConvolutionSpec spec_;
  ImageSize padded_;
  Sizes first_samples_;
  Sizes sources_;  // Of each of a channel's weights, from the window's corner.
};

// Estimates for one sample.
struct Costs {
  double direct, by_samples;
};

Costs filtering_costs(const OrientedConvolution& conv) {
  const int64_t out = conv.written.channels;
  const auto pixels = static_cast<double>(conv.written.pixels());
  const auto products =
      static_cast<double>(conv.result.pixels() * conv.taps() * conv.read.channels);
  const double ending = kTileCost + (out % kLanes == 0 ? 0 : kPartialStoreCost);
  return {static_cast<double>(ceil_div(out, kLanes)) * (products + pixels * ending),
          static_cast<double>(out) * (products + pixels * kTileCost) / kLanes};
}

Costs filter_grad_costs(const ConvolutionSpec& spec) {
  const int64_t out = spec.result.channels, depth = spec.taps() * spec.input.channels;
  const auto pixels = static_cast<double>(spec.result.pixels()),
             vectors = static_cast<double>(ceil_div(depth, kLanes));
  const int64_t weights =
      round_up(out, FilterGrad::kChannels) * round_up(depth, FilterGrad::kWeights);
  return {pixels * (vectors * (static_cast<double>(out) + kVectorCopyCost) + kWindowCopyCost),
          static_cast<double>(weights) * (pixels + kTileCost) / kLanes};
}

}  // namespace

std::unique_ptr<Contraction> make_by_samples_if_faster(const ConvolutionSpec& spec) {
  const bool is_to_filter = spec.direction == Direction::kFilterGrad;
  const int64_t elements = spec.input.elements() + spec.result.elements();
  if (spec.groups != 1 || elements > kMostHeldElements) return nullptr;
  const auto [direct, by_samples] =
      is_to_filter ? filter_grad_costs(spec) : filtering_costs(OrientedConvolution(spec));
  const int64_t samples_at_once =
      spec.partitioner.threads * (is_to_filter ? kLanes : ConvolutionParams::kSamples);
  const double each = by_samples + kTransposeCost * static_cast<double>(elements) / kLanes;
  if (each * static_cast<double>(round_up(spec.batch, samples_at_once)) >
      kMargin * direct * static_cast<double>(spec.batch))
    return nullptr;
  if (is_to_filter) return std::make_unique<FilterGrad>(spec);
  return std::make_unique<ConvolutionParams>(spec);
}

}  // namespace markstep::kernels
