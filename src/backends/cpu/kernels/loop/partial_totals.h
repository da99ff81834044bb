// The totals of a loop's reductions, while its blocks run on different threads.
//
// Each block adds into a share of its own. The shares are then added up in a fixed order, in two
// parallel rounds. In the first, each thread folds together those of its blocks' shares that cover
// the same totals. In the second, each task completes a range of a result.
#pragma once

#include "backends/cpu/kernels/loop/space.h"

namespace markstep::kernels {

class PartialTotals {
 public:
  // The spec's blocks must have been chosen.
  explicit PartialTotals(const LoopSpec& spec);

  // How many doubles the shares need.
  int64_t count() const { return count_; }

  // Zeroes a block's shares, and returns them: one for each reduction.
  const Totals* start_block(double* partials, int64_t block, Scratch& scratch) const;

  // Writes the results.
  void finish(Addresses operands, double* partials, ThreadPool& workers) const;

 private:
  // The range of a result that one block adds to, and where among the partials it does so.
  struct Share {
    int64_t first, count, partials;
    // The place of the share that it is folded into, or its own.
    int64_t folded_into = partials;
  };
  struct Reduction {
    int operand;
    bool has_variance;
    int64_t size = 1, terms = 1;
    std::vector<Share> shares = {};
    std::vector<Share> remaining = {};  // After the first round.
    int64_t remaining_count = 0;        // Of their doubles.

    int64_t totals_each() const { return has_variance ? 2 : 1; }
  };

  void plan_folding(const LoopSpec& spec);
  void fold(double* partials, int64_t first_block, int64_t last_block) const;
  static void complete(const Reduction& reduction, Addresses operands, const double* partials,
                       int64_t first, int64_t last, Scratch& scratch);

  std::vector<Reduction> reductions_;
  int64_t count_ = 0;
  Sizes first_folded_blocks_;  // Of each task of the first round, and the end. It may be empty.
};

}  // namespace markstep::kernels
