#pragma once

#include "support/thread_pool.h"

namespace markstep {

// Decides where a `ThreadPool`'s tasks run. Its methods mean what the pool's do.
class Dispatcher {
 public:
  virtual ~Dispatcher() = default;

  // `scratch` is the calling thread's.
  virtual void run(int64_t tasks, ThreadPool::Task task, Scratch& scratch) = 0;
  virtual void rest() = 0;
};

inline void run_task(ThreadPool::Task task, int64_t index, Scratch& scratch) {
  const Scratch::Frame frame(scratch);
  task(index, scratch);
}

inline void run_in_order(int64_t tasks, ThreadPool::Task task, Scratch& scratch) {
  for (int64_t index = 0; index < tasks; ++index) run_task(task, index, scratch);
}

}  // namespace markstep
