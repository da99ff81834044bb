#pragma once

#include <memory>
#include <tuple>

#include "support/memory_cache.h"
#include "support/thread_pool.h"

namespace markstep::cpu {

// The threads and the arena that all of a device's programs share, kept from step to step.
class Workspace {
 public:
  ThreadPool& workers(int count) {
    // Small programs have a pool of their own, so that they leave the threads standing.
    std::unique_ptr<ThreadPool>& pool = count == 1 ? alone_ : together_;
    if (!pool || pool->count() != count) pool = std::make_unique<ThreadPool>(count);
    return *pool;
  }

  Memory take_arena(int64_t bytes) { return arena_.take(bytes); }

  // Their scratch memory and their stacks go with them.
  void end_threads() {
    alone_ = nullptr;
    together_ = nullptr;
  }

  void forget_threads() { std::ignore = together_.release(); }

 private:
  std::unique_ptr<ThreadPool> alone_, together_;
  CachedBlock arena_;
};

}  // namespace markstep::cpu
