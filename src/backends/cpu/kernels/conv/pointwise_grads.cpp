// Both gradients of a 1x1 convolution. With few channels these two matmuls are limited by memory
// bandwidth, so each block of pixels serves both while it is in the cache.
#include "backends/cpu/kernels/conv/methods.h"
#include "backends/cpu/kernels/conv/oriented_convolution.h"
#include "backends/cpu/kernels/gemm/partial_sums.h"
#include "backends/cpu/kernels/gemm/tile.h"

namespace markstep::kernels {
namespace {

// A block has this many elements in both operands together. It then stays in L2, with the result
// and the operands of the prologues and the epilogue.
constexpr int64_t kSweptElements = int64_t{24} << 10;
constexpr int64_t kLeastSweptRows = 48, kMostBlockRows = 192;
// The filter and a task's share of its gradient are in the cache too.
constexpr int64_t kMostFilterElements = int64_t{64} << 10;

int64_t block_rows(const ConvolutionSpec& spec) {
  const int64_t rows = kSweptElements / (spec.input.channels + spec.result.channels);
  return round_up(std::clamp(rows, kLeastSweptRows, kMostBlockRows), int64_t{2} * kTileRows);
}

class PointwiseGrads final : public Contraction {
 public:
  explicit PointwiseGrads(const ConvolutionSpec& spec)
      : conv_(spec),
        in_(spec.input.channels),
        out_(spec.result.channels),
        row_edges_(edges(spec.batch * spec.input.pixels(), block_rows(spec))),
        first_blocks_(even_edges(std::ssize(row_edges_) - 1,
                                 tasks_for(std::ssize(row_edges_) - 1, 1, spec.threads))) {
    for (int64_t row = 0; row < row_edges_[1]; ++row) {
      gradient_rows_.push_back(row * out_);
      image_rows_.push_back(row * in_);
    }
  }

  Blocks blocks() const override { return {row_edges_, {0, in_}}; }
  int64_t task_count() const override { return std::ssize(first_blocks_) - 1; }

  void run(const ContractionOperands& operands, ThreadPool& workers) const override {
    const Scratch::Frame frame(workers.scratch());
    auto* panels = workers.scratch().take<float>(out_ * round_up(in_, kLanes));
    for_each_panel([&](int64_t first, int64_t columns) {
      pack_rows(conv_.weights(operands.b, 0, 0).from(0, first), out_, columns,
                panels + first * out_, round_up(columns, kLanes));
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
  template <class Body>
  void for_each_panel(Body body) const {
    const int64_t width = panel_width(in_);
    for (int64_t first = 0; first < in_; first += width) body(first, std::min(width, in_ - first));
  }

  void run_block(const ContractionOperands& operands, int64_t block, const float* panels,
                 const TileOutput& filter_grad, Scratch& scratch) const {
    const Scratch::Frame frame(scratch);
    const int64_t first = row_edges_[block], last = row_edges_[block + 1], count = last - first;
    const float* gradient = operands.a.fetch(first, last, out_, scratch) + first * out_;
    const float* image = operands.input.fetch(first, last, in_, scratch) + first * in_;
    auto* image_panel = scratch.take<float>(count * panel_width(in_));
    const Segment depth{0, 0, out_};
    const RowGroup rows{gradient_rows_.data(), image_rows_.data(), count, {&depth, 1}};
    for_each_panel([&](int64_t column, int64_t columns) {
      const int64_t width = round_up(columns, kLanes);
      pack_rows({image + column, in_, 1}, count, columns, image_panel, width);
      multiply_transposed({gradient, out_, out_, count, image_panel, width},
                          {filter_grad.c + column, columns, filter_grad.accumulate}, in_);
      multiply_rows(gradient, rows, panels + column * out_,
                    {operands.result + first * in_ + column, columns, false});
    });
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

// Tasks split only the pixels, so there must be enough of those for all threads.
bool pointwise_grads_pay(const ConvolutionSpec& spec) {
  return spec.input.channels * spec.result.channels <= kMostFilterElements &&
         spec.batch * spec.input.pixels() >= block_rows(spec) * kTasksPerThread * spec.threads;
}

}  // namespace markstep::kernels
