#include "support/scratch.h"

namespace markstep {

void Scratch::grow(int64_t bytes) {
  // Every thread keeps a block, so there is little room to spare.
  const int64_t capacity = bytes + bytes / 4;
  Memory larger = allocate_uncached(capacity);
  outgrown_.push_back(std::move(block_));
  block_ = std::move(larger);
  capacity_ = capacity;
}

}  // namespace markstep
