#pragma once

#include <memory>
#include <tuple>

#include "support/memory.h"
#include "support/workers.h"

namespace markstep::cpu {

// The threads and the arena that all of a device's programs share, kept from step to step.
class Workshop {
 public:
  Workers& workers(int count) {
    if (count == 1) return alone_;
    if (!workers_ || workers_->count() != count) workers_ = std::make_unique<Workers>(count);
    return *workers_;
  }

  std::byte* arena(int64_t bytes) {
    if (bytes > arena_bytes_ || !arena_) {
      arena_ = nullptr;
      arena_ = allocate_uncached(bytes);
      arena_bytes_ = bytes;
    }
    return arena_.get();
  }

  int64_t arena_bytes() const { return arena_bytes_; }

  void forget_threads() { std::ignore = workers_.release(); }

 private:
  std::unique_ptr<Workers> workers_;
  Workers alone_{1};  // So that small programs between large ones leave the threads standing.
  Memory arena_;
  int64_t arena_bytes_ = 0;
};

}  // namespace markstep::cpu
