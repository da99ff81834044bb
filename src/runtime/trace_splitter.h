// Takes a part of a trace as a job, and rewrites the trace to hold only the rest.
//
// A read's job is speculative: it changes no storage, and the trace stays whole while it runs. If
// the job succeeds, its results replace the nodes that computed them. If it fails, the caller
// submits the whole trace, so the failure is undone and raised exactly as a sync's would be.
#pragma once

#include "runtime/read_plan.h"
#include "runtime/trace.h"

namespace markstep {

class Ancestors;

// What is needed to put the results of a read's job into the trace.
struct SpeculativeRead {
  uint64_t trace_number;
  NodeId node_count;  // Other threads may record more nodes while the job runs.
  std::vector<ValueId> values;
  std::vector<BufferPtr> buffers;
  std::shared_ptr<const StepOutcome> outcome;
};

// The caller holds the device's lock. Each job's graph is left in `graph`, to be compiled.
class TraceSplitter {
 public:
  explicit TraceSplitter(Trace& trace) : trace_(trace), graph_(trace.graph_) {}

  PendingWork pending_work() const;
  // Empty if the whole trace should be submitted.
  std::optional<ReadPlan> plan_read(const StorageState& read) const;

  // An ordinary job for the first `end` nodes, as if they had been submitted when they were the
  // whole trace.
  Job take_prefix(JobNumber number, NodeId end, Graph& graph);

  std::pair<Job, SpeculativeRead> speculate(JobNumber number, const ReadPlan& plan, Graph& graph);
  // False if anything has failed, or if the trace has been submitted or rewritten meanwhile.
  bool can_commit(const SpeculativeRead& read) const;
  // Call it once the job has ended. It does nothing unless `can_commit`.
  void commit(const SpeculativeRead& read);

  // Corrects the inputs that were recorded while the job that makes them was being compiled, when
  // their layouts were not known yet.
  void update_input_layouts();

 private:
  std::vector<NodeId> last_writes() const;
  // What the trace needs once its first `done` nodes have run and given these values.
  Ancestors remainder(NodeId done, std::span<const ValueId> given) const;
  void keep_remainder(NodeId done, std::span<const ValueId> values,
                      std::span<const BufferPtr> buffers);

  Trace& trace_;
  const Graph& graph_;
};

}  // namespace markstep
