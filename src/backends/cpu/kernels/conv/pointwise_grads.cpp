// Both gradients of a 1x1 convolution. With few channels these two matmuls are limited by memory
// bandwidth, so each block of pixels serves both while it is in the cache.
#include "backends/cpu/kernels/conv/methods.h"
#include "backends/cpu/kernels/conv/oriented_convolution.h"
#include "backends/cpu/kernels/gemm/partial_sums.h"
#include "backends/cpu/kernels/gemm/tile.h"

namespace markstep::kernels {
namespace {

// Each block reads and writes the whole filter gradient. With four times as many weights, two
// sweeps were about 15% quicker than one, even in an L2 of 2 MiB.
constexpr int64_t kMostWeights = int64_t{64} << 10;
// The rows of a block are the depth of that gradient's tiles, so a block must not be too short.
constexpr int64_t kLeastSweptRows = 48;
constexpr int64_t kMostSweptRows = 192;

int64_t pixels_of(const ConvolutionSpec& spec) { return spec.batch * spec.input.pixels(); }
int64_t weights_of(const ConvolutionSpec& spec) {
  return spec.input.channels * spec.result.channels;
}

Work work_of(const ConvolutionSpec& spec) {
  return Work::multiply_adds(2 * pixels_of(spec) * weights_of(spec)) +
         kStreaming * spec.image_floats();
}

// Each task has a filter gradient of its own.
int64_t tasks_of(const ConvolutionSpec& spec) {
  return spec.partitioner.parts(work_of(spec), weights_of(spec), spec.image_floats());
}

// A block of both operands stays in L2, with the result and the operands of the prologues and the
// epilogue. All tasks have equally many blocks.
Sizes row_edges_of(const ConvolutionSpec& spec) {
  const int64_t fitting =
      spec.partitioner.l2_floats() * 3 / 16 / (spec.input.channels + spec.result.channels);
  const int64_t blocks =
      ceil_div(pixels_of(spec), std::clamp<int64_t>(fitting, kLeastSweptRows, kMostSweptRows));
  return even_edges(pixels_of(spec), round_up(blocks, tasks_of(spec)), int64_t{2} * kTileRows);
}

class PointwiseGrads final : public Contraction {
 public:
  explicit PointwiseGrads(const ConvolutionSpec& spec)
      : conv_(spec),
        in_(spec.input.channels),
        out_(spec.result.channels),
        row_edges_(row_edges_of(spec)),
        first_blocks_(even_edges(std::ssize(row_edges_) - 1, tasks_of(spec))) {
    const int64_t tallest =
        largest_part(row_edges_.back(), std::ssize(row_edges_) - 1, int64_t{2} * kTileRows);
    for (int64_t row = 0; row < tallest; ++row) {
      gradient_rows_.push_back(row * out_);
      image_rows_.push_back(row * in_);
    }
  }

  Blocks blocks() const override { return {row_edges_, {0, in_}}; }
  int64_t task_count() const override { return std::ssize(first_blocks_) - 1; }

  void run(const ContractionOperands& operands, ThreadPool& workers) const override {
    const Scratch::Frame frame(workers.scratch());
    auto* panels = workers.scratch().take<float>(out_ * round_up(in_, kLanes));
    const int64_t step = panel_width(in_);
    for_each_panel_slice(
        workers, ceil_div(in_, step), out_, std::min(step, in_),
        [&](int64_t panel, int64_t first, int64_t last) {
          const int64_t column = panel * step, columns = std::min(step, in_ - column);
          const int64_t width = round_up(columns, kLanes);
          pack_rows(conv_.weights(operands.b, 0, 0).from(first, column), last - first, columns,
                    panels + column * out_ + first * width, width);
        });
    const PartialSums sums(operands.filter_grad, out_ * in_, task_count(), workers.scratch());
    workers.run(task_count(), [&](int64_t task, Scratch& scratch) {
      for (int64_t block = first_blocks_[task]; block < first_blocks_[task + 1]; ++block) {
        run_block(operands, block, panels, {sums.part(task), in_, block != first_blocks_[task]},
                  scratch);
      }
    });
    sums.add_up(workers);
  }

 private:
  void run_block(const ContractionOperands& operands, int64_t block, const float* panels,
                 const TileOutput& filter_grad, Scratch& scratch) const {
    const Scratch::Frame frame(scratch);
    const int64_t first = row_edges_[block], last = row_edges_[block + 1], count = last - first;
    const float* gradient = operands.a.fetch(first, last, out_, scratch) + first * out_;
    const float* image = operands.input.fetch(first, last, in_, scratch) + first * in_;
    auto* image_panel = scratch.take<float>(count * panel_width(in_));
    const Segment depth{0, 0, out_};
    const RowGroup rows{gradient_rows_.data(), image_rows_.data(), count, {&depth, 1}};
    for (int64_t column = 0, step = panel_width(in_); column < in_; column += step) {
      const int64_t columns = std::min(step, in_ - column), width = round_up(columns, kLanes);
      pack_rows({image + column, in_, 1}, count, columns, image_panel, width);
      multiply_transposed({gradient, out_, out_, count, image_panel, width},
                          {filter_grad.c + column, columns, filter_grad.accumulate}, in_);
      multiply_rows(gradient, rows, panels + column * out_,
                    {operands.result + first * in_ + column, columns, false});
    }
    if (operands.epilogue) operands.epilogue(block, scratch);
  }

  OrientedConvolution conv_;
  int64_t in_, out_;
  Sizes row_edges_, first_blocks_, gradient_rows_, image_rows_;
};

}  // namespace

std::unique_ptr<Contraction> make_pointwise_grads(const ConvolutionSpec& spec) {
  return std::make_unique<PointwiseGrads>(spec);
}

// The filter and a task's gradient of it must stay in L2. Tasks split only the pixels, so there
// must be enough of those for all threads, and room for each thread's gradient.
bool pointwise_grads_pay(const ConvolutionSpec& spec) {
  const Partitioner& partitioner = spec.partitioner;
  return weights_of(spec) <= std::min(partitioner.l2_floats() / 2, kMostWeights) &&
         pixels_of(spec) >= kLeastSweptRows * Partitioner::kTasksPerThread * partitioner.threads &&
         tasks_of(spec) >= partitioner.busy_threads(work_of(spec));
}

}  // namespace markstep::kernels
