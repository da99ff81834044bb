#include "support/thread_pool.h"

#include "support/thread_team.h"

namespace markstep {

ThreadPool::ThreadPool(int count)
    : count_(count),
      scratch_(own_scratch_),
      team_(count > 1 ? std::make_unique<ThreadTeam>(count, ThreadTeam::Role::kKernels) : nullptr),
      dispatcher_(team_.get()) {}

ThreadPool::ThreadPool(int count, Scratch& scratch, Dispatcher* dispatcher)
    : count_(count), scratch_(scratch), dispatcher_(dispatcher) {}

ThreadPool::~ThreadPool() = default;

void ThreadPool::run(int64_t tasks, Task task) {
  tasks_run_ += tasks;
  if (dispatcher_ == nullptr) return run_in_order(tasks, task, scratch_);
  dispatcher_->run(tasks, task, scratch_);
}

void ThreadPool::rest() {
  if (dispatcher_ != nullptr) dispatcher_->rest();
}

}  // namespace markstep
