// The kernels' thread pool.
//
// Python and the data loader take turns on the same cores, so any thread may be descheduled at any
// time. The caller therefore works too, tasks are claimed one by one, and the caller waits for
// claimed tasks alone: a thread that does not turn up costs nothing.
//
// Each thread starts on its own range of the tasks, and then steals from the ends of the other
// ranges. It therefore mostly reads what it wrote in the previous kernel, which is still in its own
// cache.
#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "support/scratch.h"

namespace markstep {

class ThreadPool {
 public:
  using Task = c10::function_ref<void(int64_t index, Scratch& scratch)>;

  // `count` includes the caller. Threads start with the first parallel run.
  explicit ThreadPool(int count) : count_(count), stretches_(count) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int count() const { return count_; }
  int64_t tasks_run() const { return tasks_run_; }

  // The calling thread's scratch memory. What is taken from it before `run` can be shared by all
  // tasks.
  Scratch& scratch() { return scratch_; }

  // Runs tasks 0 to `tasks` - 1 with the caller's floating-point mode, and rethrows the first
  // exception. One caller at a time.
  void run(int64_t tasks, Task task);

  // Stops idle threads from spinning, so that another pool, such as OpenMP's, can have their cores.
  void rest() { resting_.store(true, std::memory_order_relaxed); }

 private:
  struct alignas(uint64_t) Range {
    uint32_t first, last;
  };
  struct alignas(kAlignment) Stretch {
    std::atomic<Range> unclaimed = Range{0, 0};
  };

  void serve(int own);
  void claim_tasks(int own, Scratch& scratch);
  void await_tasks();

  const int count_;
  int64_t tasks_run_ = 0;
  Scratch scratch_;
  std::vector<std::thread> threads_;
  std::vector<Stretch> stretches_;

  // Stable while any task is unfinished.
  Task task_;
  uint32_t float_mode_ = 0;

  alignas(kAlignment) std::atomic<int64_t> runs_ = 0;
  alignas(kAlignment) std::atomic<int64_t> unfinished_ = 0;
  alignas(kAlignment) std::atomic<int> sleepers_ = 0;
  std::atomic<bool> caller_sleeps_ = false, resting_ = false;

  std::mutex mutex_;
  std::condition_variable work_arrived_, work_done_;
  std::exception_ptr error_;
  bool stopping_ = false;
};

}  // namespace markstep
