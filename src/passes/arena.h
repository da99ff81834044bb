#pragma once

#include <cstdint>
#include <map>
#include <set>

namespace markstep {

// Hands out ranges of an arena that grows as needed, each from the smallest gap that fits.
class ArenaPlanner {
 public:
  int64_t take(int64_t bytes);
  // The range may also be at a negative offset, which stands for memory outside the arena.
  void give(int64_t offset, int64_t bytes);
  int64_t size() const { return size_; }
  int64_t taken() const { return size_ - gap_bytes_; }

 private:
  using Gaps = std::map<int64_t, int64_t>;  // Offset to length.

  void add_gap(int64_t offset, int64_t bytes);
  void remove_gap(Gaps::iterator gap);

  Gaps gaps_;
  std::set<std::pair<int64_t, int64_t>> by_length_;
  int64_t size_ = 0, gap_bytes_ = 0;
};

}  // namespace markstep
