// Chooses what a read in the middle of a step computes, and which results it stores.
//
// Scripts read the loss between the forward and the backward pass. Submitting all pending work
// there would store every activation that autograd holds, though most of them are cheaper to
// compute again inside the backward pass's kernels. So a read runs only the ancestors of its value
// and the ops that may raise. It stores the expensive values that the rest of the step needs. All
// else stays pending, as expressions over the stored values.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "runtime/history.h"

namespace markstep {

// The trace, as the planner sees it.
struct PendingWork {
  struct Storage {
    ValueId value = kNoValue;  // None if the storage has died.
    bool has_buffer = false;   // If so, its pending value replaces an older one.
  };

  const Graph& graph;
  const std::vector<BufferPtr>& inputs;
  const std::vector<StorageWrite>& writes;
  std::vector<Storage> storages;  // Indexed by `StorageWrite::output`.
  NodeId deferred_nodes;          // The first this many nodes were left pending by an earlier read.
  NodeId barrier;                 // The first this many nodes must be submitted together.
};

struct ReadPlan {
  // If it is not zero, this many nodes are first submitted as an ordinary job, since only such a
  // job writes in place and reuses its inputs. The rest of the trace is then planned anew.
  NodeId prefix = 0;
  // The values that the read's job gives. The first is the one that is read.
  std::vector<ValueId> outputs = {};
  // How many of the last outputs are activations, which are only saved for the rest of the step.
  int32_t saved_outputs = 0;
};

// Empty if submitting all the pending work is as good.
std::optional<ReadPlan> plan_read(const PendingWork& work, ValueId read);

}  // namespace markstep
