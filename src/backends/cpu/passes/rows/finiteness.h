// Which values are finite, given that some early ones are moderate.
//
// A skipped row holds other numbers than eager's. That must not show, even as a NaN that eager
// would have made from a row of padding, or one that it would not. So rows are skipped only through
// ops that give finite results for all finite inputs, and only after a check of what enters them.
#pragma once

#include "ir/graph.h"
#include "support/function.h"

namespace markstep::cpu {

class Finiteness {
 public:
  // What must hold at run time, as `GuardRows` takes it. All of these values are early.
  struct Checks {
    std::vector<ValueId> moderate, divisors, positives;
  };

  explicit Finiteness(const Graph& graph);

  // Whether it can be computed before the first matmul, as labels and masks can.
  bool is_early(ValueId value) const { return is_early_[value]; }
  bool is_finite(ValueId value) const { return is_finite_[value]; }

  // The nodes that add early masks to a softmax's scores, or fill them in, outermost first. A mask
  // may be -infinity, which no skipped row can change.
  c10::SmallVector<NodeId, 2> masking_nodes(NodeId statistics) const;

  // What makes these values finite. `is_finite` must hold for each.
  Checks checks_for(std::vector<bool> values) const;

 private:
  bool needs_finite(NodeId node, size_t input) const;
  // Whether finite inputs give finite results, if the checks that it adds pass.
  bool is_total(NodeId node, Checks& checks) const;
  bool is_total(Function function, std::span<const ValueId> inputs, Checks& checks) const;
  bool is_positive(ValueId value, Checks& checks, int depth = 0) const;
  bool is_nonnegative(ValueId value, Checks& checks, int depth = 0) const;
  bool is_nonpositive(ValueId value, Checks& checks, int depth = 0) const;
  bool is_softmax_result(ValueId value, ValueId index) const;

  const Graph& graph_;
  std::vector<bool> is_early_, is_finite_, is_masking_;
};

}  // namespace markstep::cpu
