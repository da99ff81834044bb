// Threads that share out tasks by work stealing.
//
// Python and the data loader take turns on the same cores, so any thread may be descheduled at any
// time. The caller therefore works too, tasks are claimed one by one, and the caller waits for
// claimed tasks alone: a thread that does not turn up costs nothing.
//
// Each thread starts on its own range of the tasks, and then steals from its neighbours' ranges. It
// therefore mostly reads what it wrote in the previous kernel, which is still in its own cache.
//
// An idle thread watches its own queue alone, so a run disturbs only the threads that get tasks.
// Those that sleep are woken along a tree: whoever takes from a queue wakes the owners of the next
// few. A thief does so too, and so a missing thread cuts nobody off.
#pragma once

#include <semaphore.h>

#include <chrono>
#include <exception>
#include <mutex>
#include <thread>

#include "support/dispatcher.h"
#include "support/task_queues.h"
#include "support/thread_placement.h"

namespace markstep {

class ThreadTeam final : public Dispatcher {
 public:
  // Helpers work beside the kernels' threads, so they are never pinned and never spin.
  enum class Role : uint8_t { kKernels, kHelpers };

  // What the runs so far have cost, apart from their tasks.
  struct Overhead {
    int64_t queue_visits = 0, wake_ups = 0;
  };

  // `count` includes the caller.
  ThreadTeam(int count, Role role);
  ThreadTeam(const ThreadTeam&) = delete;
  ThreadTeam& operator=(const ThreadTeam&) = delete;
  ~ThreadTeam() override;

  void run(int64_t tasks, ThreadPool::Task task, Scratch& scratch) override;
  void rest() override;

  Overhead overhead() const;
  int64_t sleeping_threads() const;

 private:
  // One thread's sleep. Waking it costs no system call unless it is asleep.
  class alignas(kAlignment) Sleeper {
   public:
    Sleeper() { sem_init(&signal_, 0, 0); }
    Sleeper(const Sleeper&) = delete;
    Sleeper& operator=(const Sleeper&) = delete;
    ~Sleeper() { sem_destroy(&signal_); }

    // Returns at once if the condition holds, and else after the next `wake`.
    void sleep_unless(c10::function_ref<bool()> condition);
    bool is_asleep() const { return is_asleep_; }
    bool wake();

   private:
    std::atomic<bool> is_asleep_ = false;
    sem_t signal_{};
  };

  struct alignas(kAlignment) Counts {
    std::atomic<int64_t> queue_visits = 0, wake_ups = 0;
  };

  void resume();
  void start_threads();
  void serve(int own);
  void work(int own, Scratch& scratch);
  void drain(int queue, int own, Scratch& scratch);
  void wake_children(int queue, int own);

  const int count_;
  TaskQueues queues_;
  std::vector<Sleeper> sleepers_;
  std::vector<Counts> counts_;
  std::optional<ThreadPlacement> placement_;
  std::vector<std::thread> threads_;
  int64_t runs_ = 0;

  // Stable while any task is unfinished.
  ThreadPool::Task task_;
  uint32_t float_mode_ = 0;

  // Idle threads keep reading these, so they share no cache line with what each run writes.
  alignas(kAlignment) std::atomic<bool> is_resting_ = true;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<std::chrono::microseconds> spin_ = {};

  alignas(kAlignment) std::mutex error_mutex_;
  std::exception_ptr error_;
};

}  // namespace markstep
