// Runs a loop block by block.
#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/loop/compiled_loop.h"
#include "backends/cpu/kernels/loop/interpreter.h"
#include "backends/cpu/kernels/loop/partial_totals.h"
#include "backends/cpu/kernels/loop/partition.h"
#include "support/metrics.h"

namespace markstep::kernels {
namespace {

class BlockedLoop final : public Loop {
 public:
  explicit BlockedLoop(const LoopSpec& spec)
      : space_(spec),
        compiled_(CompiledLoop::make(spec, space_)),
        blocks_(spec.blocks),
        totals_(spec) {
    if (compiled_) return;
    interpreter_.emplace(spec, space_);
    static Counter& interpreted_loops = counter("InterpretedLoops");
    interpreted_loops.add();
  }

  void run(Addresses operands, ThreadPool& workers) const override {
    const Scratch::Frame frame(workers.scratch());
    auto* partials = workers.scratch().take<double>(totals_.count());
    workers.run(blocks_.count(), [&](int64_t block, Scratch& scratch) {
      run_block(operands, partials, block, scratch);
    });
    finish(operands, partials, workers);
  }

  int64_t block_count() const override { return blocks_.count(); }
  int64_t partial_count() const override { return totals_.count(); }

  void run_block(Addresses operands, double* partials, int64_t block,
                 Scratch& scratch) const override {
    const Scratch::Frame frame(scratch);
    const Totals* totals = totals_.start_block(partials, block, scratch);
    run_area(operands, totals, area_of(blocks_, block), scratch);
  }

  void finish(Addresses operands, double* partials, ThreadPool& workers) const override {
    totals_.finish(operands, partials, workers);
  }

  void run_rows(Addresses operands, int64_t first, int64_t last, Scratch& scratch) const override {
    run_area(operands, nullptr, {first, last, 0, blocks_.columns.back()}, scratch);
  }

 private:
  void run_area(Addresses operands, const Totals* totals, const Rectangle& area,
                Scratch& scratch) const {
    compiled_ ? compiled_->run(operands, totals, area, scratch)
              : interpreter_->run(operands, totals, area, scratch);
  }

  Space space_;
  // It has exactly one of these two.
  std::optional<CompiledLoop> compiled_;
  std::optional<Interpreter> interpreter_;
  Blocks blocks_;
  PartialTotals totals_;
};

}  // namespace

void add_loop(Kernels& table) {
  table.loop = [](LoopSpec spec) -> std::unique_ptr<Loop> {
    return std::make_unique<BlockedLoop>(partitioned(std::move(spec)));
  };
}

}  // namespace markstep::kernels
