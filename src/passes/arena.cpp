#include "passes/arena.h"

#include "support/arithmetic.h"
#include "support/memory.h"

namespace markstep {

int64_t ArenaPlanner::take(int64_t bytes) {
  bytes = round_up(bytes, kAlignment);
  if (bytes == 0) return 0;
  if (const auto fit = by_length_.lower_bound({bytes, INT64_MIN}); fit != by_length_.end()) {
    const auto [length, offset] = *fit;
    remove_gap(gaps_.find(offset));
    add_gap(offset + bytes, length - bytes);
    return offset;
  }
  int64_t offset = size_;
  if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
    offset = gaps_.rbegin()->first;
    remove_gap(std::prev(gaps_.end()));
  }
  size_ = offset + bytes;
  return offset;
}

void ArenaPlanner::give(int64_t offset, int64_t bytes) {
  int64_t end = offset + round_up(bytes, kAlignment);
  if (bytes == 0) return;
  if (const auto after = gaps_.find(end); after != gaps_.end()) {
    end += after->second;
    remove_gap(after);
  }
  if (auto before = gaps_.lower_bound(offset); before != gaps_.begin()) {
    --before;
    if (before->first + before->second == offset) {
      offset = before->first;
      remove_gap(before);
    }
  }
  add_gap(offset, end - offset);
}

void ArenaPlanner::add_gap(int64_t offset, int64_t bytes) {
  if (bytes == 0) return;
  gap_bytes_ += bytes;
  gaps_.emplace(offset, bytes);
  by_length_.emplace(bytes, offset);
}

void ArenaPlanner::remove_gap(Gaps::iterator gap) {
  gap_bytes_ -= gap->second;
  by_length_.erase({gap->second, gap->first});
  gaps_.erase(gap);
}

}  // namespace markstep
