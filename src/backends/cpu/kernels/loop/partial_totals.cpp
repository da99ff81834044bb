#include "backends/cpu/kernels/loop/partial_totals.h"

#include "backends/cpu/kernels/loop/partition.h"

namespace markstep::kernels {
namespace {

constexpr int64_t kLineDoubles = kAlignment / sizeof(double);

void add_doubles(double* __restrict to, const double* __restrict from, int64_t count) {
  for (int64_t at = 0; at < count; ++at) to[at] += from[at];
}

}  // namespace

PartialTotals::PartialTotals(const LoopSpec& spec) {
  for (const LoopSpec::Result& result : spec.results) {
    if (result.kind == LoopSpec::Result::Kind::kStore) continue;
    const Sizes &shape = spec.shape, &strides = spec.operands[result.operand].strides;
    Reduction reduction{result.operand, result.kind == LoopSpec::Result::Kind::kMoments};
    for (size_t axis = 0; axis < shape.size(); ++axis)
      (strides[axis] == 0 ? reduction.terms : reduction.size) *= shape[axis];
    reduction.shares.reserve(spec.blocks.count());
    for (int64_t block = 0; block < spec.blocks.count(); ++block) {
      const auto [first, count] = reach_of(shape, strides, area_of(spec.blocks, block));
      reduction.shares.push_back({first, count, count_});
      // Whole cache lines, so that threads do not share one.
      count_ += round_up(count * reduction.totals_each(), kLineDoubles);
    }
    reductions_.push_back(std::move(reduction));
  }
  if (!reductions_.empty()) plan_folding(spec);
}

// Blocks in one column of the grid often cover the same totals, as in a batch norm.
void PartialTotals::plan_folding(const LoopSpec& spec) {
  const int64_t across = spec.blocks.column_count(), blocks = spec.blocks.count();
  const int64_t tasks = Partitioner{spec.threads}.busy_threads(Work::elements(2 * count_));
  const Sizes groups = even_edges(blocks, tasks, across);
  const bool may_fold = groups.size() > 2 && spec.blocks.row_count() >= 2 * tasks;
  for (Reduction& reduction : reductions_) {
    for (int64_t block = 0, group = 0; block < blocks; ++block) {
      if (block == groups[group + 1]) ++group;
      Share& share = reduction.shares[block];
      const Share* above = may_fold && block - across >= groups[group] ? &share - across : nullptr;
      if (above != nullptr && above->first == share.first && above->count == share.count) {
        share.folded_into = above->folded_into;
        if (first_folded_blocks_.empty()) first_folded_blocks_ = groups;
      } else {
        reduction.remaining.push_back(share);
        reduction.remaining_count += share.count * reduction.totals_each();
      }
    }
  }
}

const Totals* PartialTotals::start_block(double* partials, int64_t block, Scratch& scratch) const {
  auto* totals = scratch.take<Totals>(std::ssize(reductions_));
  for (size_t index = 0; index < reductions_.size(); ++index) {
    const Reduction& reduction = reductions_[index];
    const Share& share = reduction.shares[block];
    std::fill_n(partials + share.partials, share.count * reduction.totals_each(), 0.0);
    totals[index] = {partials + share.partials - share.first,
                     reduction.has_variance ? share.count : 0};
  }
  return totals;
}

void PartialTotals::finish(Addresses operands, double* partials, ThreadPool& workers) const {
  if (!first_folded_blocks_.empty()) {
    workers.run(std::ssize(first_folded_blocks_) - 1, [&](int64_t task, Scratch& /*scratch*/) {
      fold(partials, first_folded_blocks_[task], first_folded_blocks_[task + 1]);
    });
  }
  // A task writes whole cache lines of floats. It looks at every share, so tasks are few.
  constexpr int64_t kUnit = 2 * kLineDoubles;
  for (const Reduction& reduction : reductions_) {
    const int64_t units = ceil_div(reduction.size, kUnit);
    const Work work = Work::elements(2 * (reduction.remaining_count + reduction.size));
    const int64_t tasks = std::min(units, Partitioner{workers.count()}.busy_threads(work));
    workers.run(tasks, [&](int64_t task, Scratch& scratch) {
      complete(reduction, operands, partials, task * units / tasks * kUnit,
               std::min((task + 1) * units / tasks * kUnit, reduction.size), scratch);
    });
  }
}

void PartialTotals::fold(double* partials, int64_t first_block, int64_t last_block) const {
  for (const Reduction& reduction : reductions_) {
    for (int64_t block = first_block; block < last_block; ++block) {
      const Share& share = reduction.shares[block];
      if (share.folded_into == share.partials) continue;
      add_doubles(partials + share.folded_into, partials + share.partials,
                  share.count * reduction.totals_each());
    }
  }
}

void PartialTotals::complete(const Reduction& reduction, Addresses operands, const double* partials,
                             int64_t first, int64_t last, Scratch& scratch) {
  const int64_t size = last - first;
  auto* totals = scratch.take<double>(size * reduction.totals_each());
  std::fill_n(totals, size * reduction.totals_each(), 0.0);
  for (const Share& share : reduction.remaining) {
    const int64_t from = std::max(first, share.first),
                  to = std::min(last, share.first + share.count);
    for (int64_t power = 0; power < reduction.totals_each() && from < to; ++power) {
      add_doubles(totals + power * size + from - first,
                  partials + share.partials + power * share.count + from - share.first, to - from);
    }
  }
  float* results = reinterpret_cast<float*>(operands[reduction.operand]) + first;
  if (!reduction.has_variance) {
    for (int64_t at = 0; at < size; ++at) results[at] = static_cast<float>(totals[at]);
    return;
  }
  float* variances = reinterpret_cast<float*>(operands[reduction.operand + 1]) + first;
  const auto terms = static_cast<double>(reduction.terms);
  for (int64_t at = 0; at < size; ++at) {
    const double mean = totals[at] / terms;
    const double variance = totals[size + at] / terms - mean * mean;
    results[at] = static_cast<float>(mean);
    variances[at] = static_cast<float>(variance < 0 ? 0 : variance);
  }
}

}  // namespace markstep::kernels
