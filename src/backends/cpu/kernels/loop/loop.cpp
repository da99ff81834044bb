// Runs a loop block by block, and joins the blocks' reductions.
#include <algorithm>

#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/loop/compiled/compiled_loop.h"
#include "backends/cpu/kernels/loop/interpreter.h"
#include "backends/cpu/kernels/loop/partition.h"
#include "backends/cpu/kernels/simd.h"

namespace markstep::kernels {
namespace {

class BlockedLoop final : public Loop {
 public:
  explicit BlockedLoop(const LoopSpec& spec)
      : space_(spec),
        interpreter_(spec, space_),
        compiled_(compiled::CompiledLoop::make(spec, space_)),
        blocks_(spec.blocks) {
    for (const LoopSpec::Result& result : space_.reductions) add_reduction(spec, result);
  }

  void run(Addresses operands, ThreadPool& workers) const override {
    const Scratch::Frame frame(workers.scratch());
    auto* partials = workers.scratch().take<double>(partial_count_);
    workers.run(blocks_.count(), [&](int64_t block, Scratch& scratch) {
      run_block(operands, partials, block, scratch);
    });
    finish(operands, partials, workers.scratch());
  }

  int64_t block_count() const override { return blocks_.count(); }
  int64_t partial_count() const override { return partial_count_; }

  void run_block(Addresses operands, double* partials, int64_t block,
                 Scratch& scratch) const override {
    const Scratch::Frame frame(scratch);
    auto* totals = scratch.take<Totals>(std::ssize(reductions_));
    for (size_t index = 0; index < reductions_.size(); ++index) {
      const Reduction& reduction = reductions_[index];
      const Share& share = reduction.shares[block];
      std::fill_n(partials + share.partials, share.count * reduction.totals_each(), 0.0);
      totals[index] = {partials + share.partials - share.first,
                       reduction.has_variance ? share.count : 0};
    }
    run_area(operands, totals, area_of(blocks_, block), scratch);
  }

  void finish(Addresses operands, const double* partials, Scratch& scratch) const override {
    for (const Reduction& reduction : reductions_) {
      const Scratch::Frame frame(scratch);
      const int64_t size = reduction.size;
      auto* totals = scratch.take<double>(size * reduction.totals_each());
      std::fill_n(totals, size * reduction.totals_each(), 0.0);
      for (const Share& share : reduction.shares) {
        for (int64_t power = 0; power < reduction.totals_each(); ++power) {
          double* __restrict to = totals + power * size + share.first;
          const double* from = partials + share.partials + power * share.count;
          for (int64_t at = 0; at < share.count; ++at) to[at] += from[at];
        }
      }
      write(reduction, totals, operands);
    }
  }

  void run_rows(Addresses operands, int64_t first, int64_t last, Scratch& scratch) const override {
    run_area(operands, nullptr, {first, last, 0, blocks_.columns.back()}, scratch);
  }

 private:
  // The range of a result that one block adds to, and where among the partials it does so.
  struct Share {
    int64_t first, count, partials;
  };
  struct Reduction {
    int operand;
    bool has_variance;
    int64_t size = 1, terms = 1;
    std::vector<Share> shares = {};

    int64_t totals_each() const { return has_variance ? 2 : 1; }
  };

  void run_area(Addresses operands, const Totals* totals, Rectangle area, Scratch& scratch) const {
    if (compiled_) area = compiled_->run(operands, totals, area, scratch);
    if (area.first_column < area.last_column) interpreter_.run(operands, totals, area, scratch);
  }

  void add_reduction(const LoopSpec& spec, const LoopSpec::Result& result) {
    const Sizes &shape = spec.shape, &strides = spec.operands[result.operand].strides;
    Reduction reduction{result.operand, result.kind == LoopSpec::Result::Kind::kMoments};
    for (size_t axis = 0; axis < shape.size(); ++axis)
      (strides[axis] == 0 ? reduction.terms : reduction.size) *= shape[axis];
    for (int64_t block = 0; block < blocks_.count(); ++block) {
      const auto [first, count] = reach_of(shape, strides, area_of(blocks_, block));
      reduction.shares.push_back({first, count, partial_count_});
      // Whole cache lines, so that threads do not share one.
      partial_count_ += round_up(count * reduction.totals_each(), kAlignment / sizeof(double));
    }
    reductions_.push_back(std::move(reduction));
  }

  static void write(const Reduction& reduction, const double* totals, Addresses operands) {
    auto* first = reinterpret_cast<float*>(operands[reduction.operand]);
    if (!reduction.has_variance) {
      for (int64_t at = 0; at < reduction.size; ++at) first[at] = static_cast<float>(totals[at]);
      return;
    }
    auto* variances = reinterpret_cast<float*>(operands[reduction.operand + 1]);
    const auto terms = static_cast<double>(reduction.terms);
    for (int64_t at = 0; at < reduction.size; ++at) {
      const double mean = totals[at] / terms;
      const double variance = totals[reduction.size + at] / terms - mean * mean;
      first[at] = static_cast<float>(mean);
      variances[at] = static_cast<float>(variance < 0 ? 0 : variance);
    }
  }

  Space space_;
  Interpreter interpreter_;
  std::unique_ptr<compiled::CompiledLoop> compiled_;
  Blocks blocks_;
  std::vector<Reduction> reductions_;
  int64_t partial_count_ = 0;
};

}  // namespace

void add_loop(Kernels& table) {
  table.loop = [](const LoopSpec& spec) -> std::unique_ptr<Loop> {
    return std::make_unique<BlockedLoop>(partitioned(spec));
  };
}

}  // namespace markstep::kernels
