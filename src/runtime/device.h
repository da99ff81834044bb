#pragma once

#include <memory>
#include <mutex>

#include "runtime/executor.h"
#include "runtime/trace.h"

namespace markstep {

// Any thread may record on a device. No thread waits while it holds the device's lock.
class Device {
 public:
  explicit Device(std::unique_ptr<Backend> backend, int index = 0);

  // Calls `body` with the trace, then submits if that has grown too large.
  template <class Body>
  void record(Body body) {
    std::unique_lock lock(*mutex_);
    if (wants_places()) [[unlikely]]
      trace_.mark_place();
    body(trace_);
    if (!trace_.is_full()) return;
    lock.unlock();
    submit();
  }

  // Hands all pending work to the executor. Waits only if that is more than two jobs behind.
  // A job of eager mode counts under metrics of its own.
  void submit(bool is_eager = false);
  // Waits for all that has been submitted.
  void wait();
  // Raises a failure of earlier work, once.
  void raise_failure() { executor_->raise_failure(); }

  size_t cached_program_count();

  // A storage's value, computed. Null if it was never written.
  BufferPtr fetch(Contents& contents);
  // Whether a failure has left the storage with no value. It waits for submitted work alone.
  bool is_spoiled(const Contents& contents);
  void assign(Contents& contents, BufferPtr buffer);

  // Makes the device a replica, or with null ends that.
  void join(std::shared_ptr<Communicator> communicator);
  std::shared_ptr<Communicator> communicator();
  // Submits only if a collective is pending, for which other replicas may wait.
  void submit_transfers();

  // The executor finishes first, so that the child inherits ready buffers alone. A replica's might
  // wait for a thread that the fork holds up, so it is left running, and the child cannot use it.
  void before_fork();
  void after_fork_in_parent() { mutex_->unlock(); }
  void after_fork_in_child();
  void stop();

 private:
  // Submits, and unlocks.
  void hand_over(std::unique_lock<std::recursive_mutex>& lock, bool is_eager = false);
  void wait_for(JobNumber job, std::string_view kind, std::string_view name);
  void require_usable() const;

  // Recursive, because a tensor may die while an op is being recorded.
  std::unique_ptr<std::recursive_mutex> mutex_ = std::make_unique<std::recursive_mutex>();
  std::unique_ptr<Backend> backend_;
  ProgramCache cache_;
  Trace trace_;
  int index_;
  std::unique_ptr<Executor> executor_ = std::make_unique<Executor>(index_);
  std::shared_ptr<Communicator> communicator_;
  bool is_forked_replica_ = false;
};

}  // namespace markstep
