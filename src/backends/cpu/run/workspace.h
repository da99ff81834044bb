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

  // An arena for one run of a program.
  Memory take_arena(int64_t bytes) { return (arena_.is_held() ? spare_ : arena_).take(bytes); }
  // An arena that holds a read's saved values until the end of the step. It is the usual one if
  // that is free, so that steps with a read and steps without one use the same memory.
  Memory take_lasting_arena(int64_t bytes) {
    return arena_.is_held() ? allocate(bytes) : arena_.take(bytes);
  }

  // Their scratch memory and their stacks go with them.
  void end_threads() {
    alone_ = nullptr;
    together_ = nullptr;
  }

  void forget_threads() { std::ignore = together_.release(); }

 private:
  std::unique_ptr<ThreadPool> alone_, together_;
  CachedBlock arena_, spare_;
};

}  // namespace markstep::cpu
