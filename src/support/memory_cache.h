// What the allocator of `memory.h` keeps between steps, and what it does when memory runs short.
#pragma once

#include <atomic>

#include "support/memory.h"

namespace markstep {

// One block that is used again and again, such as a device's arena. While nobody holds it, it
// counts as cached, and goes back to the system before any allocation fails.
class CachedBlock {
 public:
  CachedBlock() = default;
  CachedBlock(const CachedBlock&) = delete;
  CachedBlock& operator=(const CachedBlock&) = delete;
  ~CachedBlock();

  // It grows to the largest size that is asked for. One holder at a time.
  Memory take(int64_t bytes);
  bool is_held() const { return is_held_; }

 private:
  std::atomic<bool> is_held_ = false;
};

// What the holders of all `CachedBlock`s have asked for.
int64_t lent_block_bytes();

// Gives all cached blocks, and the C heap's free pages, back to the system.
void release_cached_memory();

// A container counts pages only once they are touched. A caller that allocates several blocks
// before it writes to any must therefore have their sum checked.
class AllocationBatch {
 public:
  AllocationBatch();
  // Raises unless all that this thread has newly mapped since then fits.
  void require_room() const;

 private:
  int64_t mapped_before_;
};

// Whether this many more bytes could be allocated now, beside what is cached.
bool has_free_memory(int64_t bytes);

// Raises unless this many more bytes could be allocated now, for memory that a library allocates.
void require_free_memory(int64_t bytes);

// Sets aside untouched pages for `allocate_uncached` to fall back on, and tells whether it could.
// Kernels take their scratch memory midway, when a failure would leave an update half done.
bool reserve_scratch_memory(int threads);

}  // namespace markstep
