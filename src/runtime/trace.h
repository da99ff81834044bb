// The work that has been recorded on a device but not yet submitted.
#pragma once

#include <optional>
#include <thread>
#include <vector>

#include "runtime/backend.h"
#include "runtime/decoding.h"
#include "support/threads.h"

namespace markstep {

// The lazy state of one storage. Its value, in row-major order, is the storage's bytes.
struct StorageState {
  BufferPtr buffer;            // As last submitted; null if never written.
  ValueId pending = kNoValue;  // A newer value, in the trace.
  uint32_t slot = 0;           // Its index among the trace's written storages, while pending.
};

class Trace {
 public:
  Graph& graph() { return graph_; }
  const Graph& graph() const { return graph_; }
  // It changes whenever the graph starts anew or is rewritten, which invalidates all its values.
  uint64_t number() const { return number_; }
  Element scalar_at(int32_t index) const { return scalars_[index]; }
  const BufferPtr& input_at(int32_t index) const { return inputs_[index]; }

  // No value for a storage that was never written.
  Value read(StorageState& contents);
  void write(StorageState& contents, Value value);
  Value scalar(DType dtype, Element element);
  // Gives a storage a ready value, or none.
  void assign(StorageState& contents, BufferPtr buffer);
  // The buffer of which a pending storage is a plain copy, if any.
  BufferPtr copied_buffer(const StorageState& contents) const;
  // Whether nothing but this storage and jobs that are already submitted can read its buffer.
  bool is_sole_owner(const StorageState& contents) const;

  // Records the start of a collective on its scale and tensors, and gives its token and channel.
  std::pair<Value, Value> start(std::shared_ptr<Transfer> transfer, const Collective& collective,
                                std::span<const Value> operands);
  size_t transfer_count() const { return transfers_.size(); }

  // The nodes added from now on belong to this thread's current op.
  void mark_location();
  const NodeLocations& locations() const { return locations_; }

  // The floating-point mode under which its nodes were recorded.
  uint32_t float_mode() const { return float_mode_; }
  void set_float_mode(uint32_t mode) { float_mode_ = mode; }

  // What this thread records between these two takes effect as a whole or not at all.
  void begin_update();
  void end_update();
  // Has this thread's unfinished update undone, because `failure` is about to interrupt it.
  void abandon_update(const FailurePtr& failure);
  bool is_updating() const { return update_.has_value(); }
  // The current position in the step. All that is recorded before it will be in the next job.
  StepMark mark();
  // All that is pending belongs to the new step.
  void begin_step() { step_ = std::make_shared<StepOutcome>(); }

  // An op that may raise must run even if nothing holds its result.
  bool has_fallible_nodes() const;
  bool has_work() const { return pending_count_ != 0 || has_fallible_nodes(); }
  // Whether to submit without a sync, so that a loop that never syncs does not grow for ever. It
  // depends on what the program did and never on timing, so the same graphs come again.
  bool is_full() const;
  Decoding& decoding() { return decoding_; }

  // Turns the pending values of all live storages into a job's outputs, and starts anew. The job's
  // graph is left in `graph`, which must be empty. The caller compiles it.
  Job take_job(JobNumber number, Graph& graph);
  void clear();

 private:
  friend class Lookahead;
  friend class TraceSplitter;

  struct OpenUpdate {
    int64_t first_node;
    std::thread::id thread;
  };

  void add_outputs();
  History take_history();
  void forget_pending(StorageState& contents);
  void count_if_orphaned(const Buffer& buffer);
  // Sets the fields that all of this trace's jobs share, and reports the job to the metrics.
  void complete_job(Job& job, JobNumber number, const Graph& graph);

  Graph graph_;
  uint64_t number_ = 1;
  std::vector<BufferPtr> inputs_;
  std::vector<Element> scalars_;
  std::vector<StorageState*> written_;  // Null where a storage has died since.
  std::vector<StorageWrite> writes_;    // Each names its storage by its index in `written_`.
  std::vector<NodeRange> updates_;
  std::optional<OpenUpdate> update_;
  std::pair<int64_t, FailurePtr> abandoned_;  // From which node on, and why.
  std::shared_ptr<StepOutcome> step_ = std::make_shared<StepOutcome>();
  int64_t start_ = 0;  // How many nodes the earlier graphs had.
  uint32_t float_mode_ = markstep::float_mode();
  std::vector<std::shared_ptr<Transfer>> transfers_;
  StorageState last_token_;
  NodeLocations locations_;
  Decoding decoding_;
  int64_t first_written_at_ = 0, first_marked_at_ = 0;
  size_t pending_count_ = 0;
  int64_t orphaned_bytes_ = 0;  // Of inputs that only the trace keeps alive.
  NodeId deferred_nodes_ = 0;   // The graph starts with this many nodes that a read left pending.
  NodeId barrier_ = 0;          // The node count at the last mark, before which no read may split.
  int read_costs_ = 0;          // Of the reads that have left this trace's work pending.
};

}  // namespace markstep
