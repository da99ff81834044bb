// Depthwise convolution, and groups no wider than a vector. These wait on memory, so a task sweeps
// down the written image a line at a time, and holds the lines under the window in a ring: each is
// fetched, or computed by the prologue, once. Both gradients come from one sweep to the image.

#include "backends/cpu/kernels/conv/flow.h"
#include "backends/cpu/kernels/conv/lanewise.h"
#include "backends/cpu/kernels/conv/methods.h"
#include "backends/cpu/kernels/gemm/partial_sums.h"

namespace markstep::kernels {
namespace {

// A block stays in L2 for the epilogue, and has rows enough to repay summing its columns.
constexpr int64_t kBlockElements = 16384, kLeastBlockRows = 48;
// Multiply-adds that take as long as moving one element.
constexpr int64_t kProductsAnElement = 32;

// A convolution along one axis comes as a column of pixels, and is better swept as a line.
ConvolutionSpec as_lines(ConvolutionSpec spec) {
  if (spec.image.width != 1 || spec.result.width != 1) return spec;
  std::swap(spec.image.height, spec.image.width);
  std::swap(spec.result.height, spec.result.width);
  std::swap(spec.rows, spec.columns);
  std::swap(spec.filter_strides[2], spec.filter_strides[3]);
  return spec;
}

ConvolutionSpec with_dense_filter(ConvolutionSpec spec) {
  const int64_t width = spec.image.channels / spec.groups;
  spec.filter_strides = {spec.taps() * width, 1, spec.columns.size * width, width};
  return spec;
}

// Pixels of any written line that use the same columns of the window.
struct Stretch {
  struct Tap {
    int64_t column, source;  // The source is the first pixel's.
  };
  int64_t first, count;
  std::vector<Tap> taps;
};

bool are_finite(const float* values, int64_t count) {
  FiniteCheck check;
  for (int64_t at = 0; at < count; at += kLanes) check.add(load(values + at));
  return check.passed();
}

class NarrowGroups final : public Contraction {
 public:
  explicit NarrowGroups(const ConvolutionSpec& spec)
      : flow_(as_lines(spec)),
        channels_(spec.image.channels),
        group_width_(channels_ / spec.groups),
        weights_per_vector_(spec.taps() * group_width_ * kLanes),
        period_(flow_.is_forward ? 1 : flow_.columns.stride),
        gradient_strides_(as_lines(with_dense_filter(spec)).filter_strides) {
    const int64_t width = flow_.written.width, lines = spec.batch * flow_.written.height;
    for (int64_t phase = 0; phase < std::min(period_, width); ++phase) {
      stretches_.push_back(stretch(phase, ceil_div(width - phase, period_), true));
    }
    const int64_t line_work =
        std::max(flow_.written.elements(), flow_.read.elements()) / flow_.written.height;
    const int64_t tasks =
        tasks_for(lines * line_work * ceil_div(spec.taps() * group_width_, kProductsAnElement),
                  kLeastTaskElements, spec.threads);
    const int64_t block_lines =
        std::max(kBlockElements / (width * channels_), ceil_div(kLeastBlockRows, width));
    // Each task that shares a line fetches all of it, so lines are cut only for idle threads.
    const int64_t busy_threads = std::min<int64_t>(tasks, spec.threads);
    pixel_edges_ =
        lines < busy_threads
            ? even_edges(lines * width, busy_threads)
            : even_edges(lines * width, std::max(ceil_div(lines, block_lines), tasks), width);
    first_blocks_ = even_edges(std::ssize(pixel_edges_) - 1, tasks);
  }

  Blocks blocks() const override {
    if (flow_.direction == Direction::kFilterGrad) return {};
    return {pixel_edges_, {0, channels_}};
  }
  int64_t task_count() const override { return std::ssize(first_blocks_) - 1; }

  void run(const ContractionOperands& given, ThreadPool& workers) const override {
    const ContractionOperands operands =
        flow_.direction == Direction::kFilterGrad
            ? ContractionOperands{given.a, nullptr, nullptr, nullptr, {given.b}, given.result}
            : given;
    const Scratch::Frame frame(workers.scratch());
    const int64_t size = ceil_div(channels_, kLanes) * weights_per_vector_;
    auto *weights = workers.scratch().take<float>(size),
         *gradients = workers.scratch().take<float>(size);
    std::fill_n(weights, size, 0.0F);
    if (operands.b != nullptr) {
      for_each_weight(flow_.filter_strides,
                      [&](int64_t packed, int64_t plain) { weights[packed] = operands.b[plain]; });
    }
    // Zeros that pad a line are harmless only while all is finite.
    sweep(operands, are_finite(weights, size), weights, gradients, workers);
    if (operands.filter_grad == nullptr) return;
    if (!are_finite(gradients, size)) {
      sweep({operands.a, nullptr, nullptr, nullptr, operands.image, operands.filter_grad}, false,
            weights, gradients, workers);
    }
    for_each_weight(gradient_strides_, [&](int64_t packed, int64_t plain) {
      operands.filter_grad[plain] = gradients[packed];
    });
  }

 private:
  class Sweep;

  Stretch stretch(int64_t first, int64_t count, bool reads_padding) const {
    Stretch made{first, count, {}};
    for (int64_t column = 0; column < flow_.columns.size; ++column) {
      const auto source = flow_.source(flow_.columns, first, column);
      if (source && (reads_padding || (*source >= 0 && *source < flow_.read.width))) {
        made.taps.push_back({column, *source});
      }
    }
    return made;
  }

  // Calls `body` with each weight's place as `PixelRun` has it, and in a filter of these strides.
  template <class Body>
  void for_each_weight(const std::array<int64_t, 4>& strides, Body body) const {
    Flow filter = flow_;
    filter.filter_strides = strides;
    const int64_t within_group = group_width_ - 1;
    for (int64_t tap = 0; tap < flow_.taps(); ++tap) {
      const int64_t offset = filter.filter_offset(tap);
      for (int64_t turn = 0; turn < group_width_; ++turn) {
        for (int64_t read = 0; read < channels_; ++read) {
          const int64_t out = flow_.is_forward ? read ^ turn : read,
                        in = (out ^ turn) & within_group;
          body(read / kLanes * weights_per_vector_ + (tap * group_width_ + turn) * kLanes +
                   read % kLanes,
               offset + out * strides[0] + in * strides[1]);
        }
      }
    }
  }

  void sweep(const ContractionOperands& operands, bool reads_padding, const float* weights,
             float* gradients, ThreadPool& workers) const;

  Flow flow_;
  int64_t channels_, group_width_, weights_per_vector_;
  int64_t period_;  // A stretch has every so many pixels.
  std::array<int64_t, 4> gradient_strides_;
  std::vector<Stretch> stretches_;
  Sizes pixel_edges_, first_blocks_;
};

// One task's way down the image.
class NarrowGroups::Sweep {
 public:
  Sweep(const NarrowGroups& product, const ContractionOperands& operands, Scratch& scratch)
      : product_(product),
        flow_(product.flow_),
        operands_(operands),
        scratch_(scratch),
        margin_(std::max(flow_.columns.padding, flow_.columns.span()) * product.channels_),
        slots_(std::min(flow_.rows.span(), flow_.read.height)),
        slot_stride_(odd_lines(2 * margin_ + flow_.read.width * product.channels_ + kLanes)),
        ring_(scratch.take<float>(slots_ * slot_stride_)),
        held_(scratch.take<int64_t>(slots_)),
        sources_(scratch.take<const float*>(flow_.rows.size)),
        taps_(scratch.take<PixelRun::Tap>(flow_.taps())),
        image_line_(scratch.take<float>(line_elements() + kLanes)) {
    std::fill_n(ring_, slots_ * slot_stride_, 0.0F);
    std::fill_n(held_, slots_, -1);
    store(image_line_ + line_elements(), Vec{});
  }

  // The pixels of this line that lie in [first, last), which count through the batch.
  void run_line(int64_t line, int64_t first, int64_t last, std::span<const Stretch> stretches,
                const float* weights, float* gradients) {
    const int64_t channels = product_.channels_, width = flow_.written.width;
    const int64_t period = product_.period_, step = flow_.is_forward ? flow_.columns.stride : 1;
    for (int64_t row = 0; row < flow_.rows.size; ++row) sources_[row] = source_line(line, row);
    if (operands_.filter_grad != nullptr) {
      operands_.image.copy(line * width, (line + 1) * width, channels, image_line_, scratch_);
    }
    for (const Stretch& stretch : stretches) {
      const auto count_before = [&](int64_t pixel) {
        pixel = std::max<int64_t>(pixel - line * width - stretch.first, 0);
        return std::min(ceil_div(pixel, period), stretch.count);
      };
      const int64_t skipped = count_before(first), count = count_before(last) - skipped;
      if (count == 0) continue;
      const PixelRun run{taps_of(stretch, skipped * step),
                         count,
                         step * channels,
                         period * channels,
                         channels,
                         product_.group_width_,
                         product_.weights_per_vector_};
      const int64_t start = (stretch.first + skipped * period) * channels;
      if (operands_.result != nullptr) {
        filter_run(run, weights, operands_.result + line * line_elements() + start);
      }
      if (operands_.filter_grad != nullptr) correlate_run(run, image_line_ + start, gradients);
    }
  }

 private:
  int64_t line_elements() const { return flow_.written.width * product_.channels_; }

  // Null if this row of the window reads no line.
  const float* source_line(int64_t line, int64_t row) {
    const int64_t y = flow_.source(flow_.rows, line % flow_.written.height, row).value_or(-1);
    if (y < 0 || y >= flow_.read.height) return nullptr;
    const int64_t wanted = line / flow_.written.height * flow_.read.height + y;
    float* pixels = ring_ + y % slots_ * slot_stride_ + margin_;
    if (std::exchange(held_[y % slots_], wanted) != wanted) {
      operands_.a.copy(wanted * flow_.read.width, (wanted + 1) * flow_.read.width,
                       product_.channels_, pixels, scratch_);
    }
    return pixels;
  }

  std::span<const PixelRun::Tap> taps_of(const Stretch& stretch, int64_t shift) const {
    size_t count = 0;
    for (int64_t row = 0; row < flow_.rows.size; ++row) {
      if (sources_[row] == nullptr) continue;
      for (const auto [column, source] : stretch.taps) {
        taps_[count++] = {sources_[row] + (source + shift) * product_.channels_,
                          (row * flow_.columns.size + column) * product_.group_width_ * kLanes};
      }
    }
    return {taps_, count};
  }

  const NarrowGroups& product_;
  const Flow& flow_;
  const ContractionOperands& operands_;
  Scratch& scratch_;
  int64_t margin_, slots_, slot_stride_;
  float* ring_;
  int64_t* held_;  // The line in each slot, counted through the batch.
  const float** sources_;
  PixelRun::Tap* taps_;
  float* image_line_;
};

void NarrowGroups::sweep(const ContractionOperands& operands, bool reads_padding,
                         const float* weights, float* gradients, ThreadPool& workers) const {
  std::vector<Stretch> single_pixels;
  for (int64_t pixel = 0; pixel < flow_.written.width && !reads_padding; ++pixel) {
    single_pixels.push_back(stretch(pixel, 1, false));
  }
  const Scratch::Frame frame(workers.scratch());
  const int64_t size =
      operands.filter_grad == nullptr ? 0 : ceil_div(channels_, kLanes) * weights_per_vector_;
  const PartialSums sums(gradients, size, task_count(), workers.scratch());
  workers.run(task_count(), [&](int64_t task, Scratch& scratch) {
    std::fill_n(sums.part(task), size, 0.0F);
    Sweep way(*this, operands, scratch);
    for (int64_t block = first_blocks_[task]; block < first_blocks_[task + 1]; ++block) {
      const int64_t first = pixel_edges_[block], last = pixel_edges_[block + 1];
      for (int64_t line = first / flow_.written.width; line * flow_.written.width < last; ++line) {
        way.run_line(line, first, last, reads_padding ? stretches_ : single_pixels, weights,
                     sums.part(task));
      }
      if (operands.epilogue) operands.epilogue(block, scratch);
    }
  });
  sums.add_up(workers);
}

}  // namespace

std::unique_ptr<Contraction> make_narrow_groups(const ConvolutionSpec& spec) {
  return std::make_unique<NarrowGroups>(spec);
}

}  // namespace markstep::kernels
