// Spreads failures through one run of a program, in the same way on every back end.
//
// A program runs on past a failure. The failed node's results are poisoned, and so is every value
// that depends on them. The other values are computed as usual, and `recover` then undoes the
// writes that eager would not have reached.
#pragma once

#include <optional>

#include "runtime/backend.h"
#include "runtime/poisoned_values.h"

namespace markstep {

class FailureTracker {
 public:
  // `graph` is the one that the program runs, after the back end's passes.
  FailureTracker(const Graph& graph, Job& job);

  // Whether nothing has failed so far, and no input is poisoned.
  bool is_sound() const { return !poisoned_; }
  // Null unless the value is poisoned.
  FailurePtr cause(ValueId value) const { return poisoned_ ? poisoned_->cause(value) : nullptr; }

  // Whether the output may overwrite its storage's old value. `first_open_risk` is the earliest
  // recorded node that could still fail by then, whose failure must not have to undo the write.
  bool may_overwrite(size_t output, int64_t first_open_risk) const;

  // Raises if the process is exiting. A program calls it between its kernels.
  void require_not_cancelled() const;
  // A program calls it once it has run its last fallible node.
  void end_checks() const;
  // Whether to run a node that writes these values. It is skipped if all of them are poisoned.
  bool should_run(NodeId node, std::span<const ValueId> writes);
  // The kernel that writes these values has failed.
  void fail(std::span<const ValueId> writes, const FailurePtr& failure);
  void poison(ValueId value, const FailurePtr& failure);
  // Marks the job's outputs that are poisoned. A program calls it last.
  void poison_outputs() const;

 private:
  const Graph& graph_;
  Job& job_;
  std::optional<PoisonedValues> poisoned_;  // It is made at the first failure.
};

}  // namespace markstep
