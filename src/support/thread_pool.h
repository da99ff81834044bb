// The threads that a kernel runs its tasks on. `thread_team.h` says how they share the work.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <memory>

#include "support/scratch.h"

namespace markstep {

class Dispatcher;

class ThreadPool {
 public:
  using Task = c10::function_ref<void(int64_t index, Scratch& scratch)>;

  // `count` includes the caller. Threads start with the first parallel run.
  explicit ThreadPool(int count);
  // A pool with no threads or memory of its own. Without a dispatcher, the caller runs all tasks.
  ThreadPool(int count, Scratch& scratch, Dispatcher* dispatcher = nullptr);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int count() const { return count_; }
  int64_t tasks_run() const { return tasks_run_; }

  // The calling thread's scratch memory. What is taken from it before `run` can be shared by all
  // tasks.
  Scratch& scratch() { return scratch_; }

  // Runs tasks 0 to `tasks` - 1 with the caller's floating-point mode, and rethrows the first
  // exception. One caller at a time. The same thread starts on the same fraction of the tasks in
  // every run, so a kernel whose tasks follow the order of memory finds its input in the cache.
  void run(int64_t tasks, Task task);

  // Stops idle threads from spinning and unpins the caller, so that another pool, such as OpenMP's,
  // can have their cores.
  void rest();

 private:
  const int count_;
  int64_t tasks_run_ = 0;
  Scratch own_scratch_;
  Scratch& scratch_;
  std::unique_ptr<Dispatcher> team_;
  Dispatcher* dispatcher_;
};

}  // namespace markstep
