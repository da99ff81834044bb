#pragma once

#include <cstdint>
#include <vector>

#include "support/arithmetic.h"
#include "support/memory.h"

namespace markstep {

// One thread's stack of working memory for kernels. It grows to the largest need and stays.
class Scratch {
 public:
  // When a frame is destroyed, it frees all that was taken since it was made.
  class Frame {
   public:
    explicit Frame(Scratch& scratch) : scratch_(scratch), used_(scratch.used_) {}
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;
    ~Frame() {
      scratch_.used_ = used_;
      if (used_ == 0) scratch_.outgrown_.clear();
    }

   private:
    Scratch& scratch_;
    int64_t used_;
  };

  // Aligned and uninitialised.
  template <class T>
  T* take(int64_t count) {
    const int64_t end = used_ + round_up(count * static_cast<int64_t>(sizeof(T)), kAlignment);
    if (end > capacity_) grow(end);
    T* taken = reinterpret_cast<T*>(block_.get() + used_);
    used_ = end;
    return taken;
  }

 private:
  void grow(int64_t bytes);

  Memory block_;
  std::vector<Memory> outgrown_;  // Earlier takes still point into these.
  int64_t used_ = 0, capacity_ = 0;
};

}  // namespace markstep
