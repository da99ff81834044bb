// The order in which a program did things, kept so that a failure can undo what came after it.
#pragma once

#include <atomic>
#include <limits>
#include <memory>
#include <vector>

#include "runtime/buffer.h"

namespace markstep {

// Two positions in a recorded graph that are not the number of a node.
inline constexpr int64_t kBeforeAllNodes = -1;
inline constexpr int64_t kNoFailure = std::numeric_limits<int64_t>::max();

// What became of one step, which may have been submitted as several jobs.
struct StepOutcome {
  // Where it was stopped, counted over all nodes that its device has recorded.
  std::atomic<int64_t> failed_at = kNoFailure;
  FailurePtr failure;  // For the executor alone.
};

// A position in a step.
struct StepMark {
  std::shared_ptr<const StepOutcome> step;
  int64_t position;
  JobNumber job = 0;  // The last job that holds work from before it.

  // Whether the step is known by now to have been stopped before this position.
  bool is_undone() const { return step->failed_at < position; }
};

// A storage took this value when the graph had `node_count` nodes.
struct StorageWrite {
  uint32_t output;
  ValueId value;
  NodeId node_count;
};

// From `first` up to `last`, which is left out.
struct NodeRange {
  int64_t first, last;

  bool has_write_at(NodeId node_count) const { return first < node_count && node_count <= last; }
};

struct History {
  std::vector<StorageWrite> writes;  // In order.
  // For each output, the position of its last write. If recovery could need the output's old value
  // to undo a later write to another storage, it is the position of that write.
  std::vector<NodeId> last_writes;
  std::vector<NodeRange> updates;  // Optimizers' steps, in order.
  std::shared_ptr<StepOutcome> step;
  int64_t start = 0;  // How many nodes the device recorded before this graph.
};

}  // namespace markstep
