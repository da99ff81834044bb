#pragma once

#include <memory>
#include <mutex>

#include "runtime/executor.h"
#include "runtime/lookahead.h"
#include "runtime/observer.h"
#include "runtime/trace.h"

namespace markstep {

// Called on the thread that is about to raise a failure, under no lock. Set it before any device
// starts.
void set_failure_listener(void (*listener)());

// Any thread may record on a device. No thread waits or compiles while it holds the device's lock.
class Device {
 public:
  explicit Device(std::unique_ptr<Backend> backend, int index = 0);

  // Calls `body` with the trace, then submits if that has grown too large.
  template <class Body>
  void record(Body body) {
    std::unique_lock lock(mutexes_->state);
    if (float_mode() != trace_.float_mode()) [[unlikely]]
      follow_float_mode(lock);
    if (wants_locations()) [[unlikely]]
      trace_.mark_location();
    body(trace_);
    if (!trace_.is_full()) return;
    lock.unlock();
    submit();
  }

  // Calls `body` under the device's lock, for a look at storages that records nothing.
  template <class Body>
  void inspect(Body body) {
    const std::lock_guard lock(mutexes_->state);
    body();
  }

  // Hands all pending work to the executor. Waits only if that is more than two jobs behind.
  // A job of eager mode counts under metrics of its own.
  void submit(bool is_eager = false);
  // Submits, and ends the step. A failure undoes what is recorded after it up to here, or until it
  // is raised.
  void end_step();
  // Waits for all that has been submitted.
  void wait();
  // Raises a failure of earlier work, once.
  void raise_failure();

  // These two raise no failure. The first submits, and waits until all is done. The second does
  // only as much of that as it takes for all fallible nodes, PyTorch's kernels among them, to have
  // run.
  void finish();
  void finish_checks();

  // What this thread records between these two takes effect as a whole or not at all.
  void begin_update();
  StepMark end_update();
  bool is_submitted(const StepMark& mark) const { return mark.job <= last_job_; }
  // Whether no failure can undo the mark any more, or one has.
  bool is_settled(const StepMark& mark) const { return executor_->has_done(mark.job); }
  // Waits, if the mark is submitted, until it is known whether a fallible node undoes it.
  void wait_for_checks(const StepMark& mark);

  size_t cached_program_count() const { return cache_.size(); }
  // Waits for submitted work, and frees the back end's working memory.
  void release_memory();

  // A storage's value, computed. Null if it was never written. Work that the value does not need
  // may stay pending. The buffer is lent: no job overwrites it while the returned pointer lives.
  // Unless `must_store`, the storage itself may stay pending too.
  BufferPtr fetch(StorageState& contents, bool must_store = false);
  // Whether a failure has left the storage with no value. It waits for submitted work alone.
  bool is_poisoned(const StorageState& contents);
  // Whether the storage's value is known by now to be one that eager would not have made.
  bool is_from_failed_step(const StorageState& contents);
  void assign(StorageState& contents, BufferPtr buffer);
  // Runs a trace of the caller's own on the calling thread, beside the executor. Only a back end
  // whose values are `DeviceMemory` can do that.
  void run_beside(Trace& trace);

  // Makes the device a replica, or with null ends that.
  void join(std::shared_ptr<Communicator> communicator);
  std::shared_ptr<Communicator> communicator();
  // Submits only if a collective is pending, for which other replicas may wait.
  void submit_transfers();

  // The executor finishes first, so that the child inherits ready buffers alone. A replica's might
  // wait for a thread that the fork holds up, so it is left running, and the child cannot use it.
  void before_fork();
  void after_fork_in_parent();
  void after_fork_in_child();
  void stop();

 private:
  using Lock = std::unique_lock<std::recursive_mutex>;

  // They are taken in this order.
  struct Mutexes {
    // It is held from taking a job until the executor has it, so that jobs keep their order.
    std::mutex submission;
    // It keeps a fork from finding the cache locked by `run_beside`.
    std::mutex side_job;
    // The device's lock. It is recursive, because a tensor may die while an op is being recorded.
    std::recursive_mutex state;
  };
  struct SubmissionLocks {
    explicit SubmissionLocks(Mutexes& mutexes)
        : submission(mutexes.submission), state(mutexes.state) {}

    void unlock() {
      state.unlock();
      submission.unlock();
    }

    std::unique_lock<std::mutex> submission;
    Lock state;
  };
  enum class Reason : uint8_t { kPlain, kEager, kRead, kStepEnd };

  // Submits the whole trace, and unlocks.
  void submit_trace(SubmissionLocks& locks, Reason reason = Reason::kPlain);
  // Compiles `job_graph_` without the device's lock, gives the job to the executor, and unlocks.
  void launch(Job job, SubmissionLocks& locks, Reason reason);
  // Sets `job.compiled`. If the graph cannot be compiled, the job has that failure and no program.
  void compile(Job& job, const Graph& graph);
  // Runs only what a pending storage needs, if that is better than submitting the whole trace.
  void compute_partially(const StorageState& contents, bool must_store);
  void follow_float_mode(Lock& lock);
  [[noreturn]] void raise(const FailurePtr& failure);
  void wait_for_room();
  void wait_for(JobNumber job, std::string_view kind, std::string_view name);
  void require_usable() const;

  std::unique_ptr<Mutexes> mutexes_ = std::make_unique<Mutexes>();
  std::unique_ptr<Backend> backend_;
  ProgramCache cache_;
  Trace trace_;
  Lookahead lookahead_{trace_};
  Graph job_graph_;                      // Of the job that is being submitted.
  std::atomic<JobNumber> last_job_ = 0;  // It may still be compiling.
  int index_;
  std::unique_ptr<Executor> executor_ = std::make_unique<Executor>(index_, *backend_, cache_);
  std::shared_ptr<Communicator> communicator_;
  bool is_forked_replica_ = false;
};

}  // namespace markstep
