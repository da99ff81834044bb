// A queue of tasks for each thread, from which the others may steal.
//
// Neighbouring threads form groups. Each group has a mask of its queues that still hold tasks, and
// a count of its unfinished tasks. The root has the same two words for the groups. So a thread
// finds work, or finds that none is left, by reading two masks, and few threads write to any one
// word.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "support/arithmetic.h"
#include "support/memory.h"

namespace markstep {

class TaskQueues {
 public:
  static constexpr int kMostThreads = 64 * 64;
  static constexpr int64_t kMostTasks = UINT32_MAX;

  explicit TaskQueues(int threads)
      : threads_(threads),
        group_size_(std::max<int>(kLeastGroupSize, ceil_div(threads, 64))),
        queues_(threads),
        groups_(ceil_div(threads, group_size_)) {}

  // Deals the tasks out in even ranges. The last run must have finished.
  void fill(int64_t tasks) {
    tasks_ = tasks;
    uint64_t open_groups = 0;
    int64_t group_count = 0;
    for (int member = 0; member < member_count(); ++group_count) {
      const int group = thread_of(member) / group_size_;
      const int64_t first = first_task(member);
      uint64_t open = 0;
      for (; member < member_count() && thread_of(member) / group_size_ == group; ++member)
        open |= bit(thread_of(member) % group_size_);
      groups_[group].reset(open, first_task(member) - first);
      open_groups |= bit(group);
    }
    root_.reset(open_groups, group_count);
    // Going backwards, a member that finds its own tasks also finds those of the ones it wakes.
    for (int member = member_count(); member-- > 0;) {
      queues_[thread_of(member)].unclaimed.store({first_task(member), first_task(member + 1)},
                                                 std::memory_order_release);
    }
  }

  // A run's members are the threads that were dealt tasks. Where tasks are few, they are spread
  // over all threads, so that each stays with its part of the data. Only a thread that holds an
  // unfinished task may call these three, since the next run changes their answers.
  int member_count() const { return static_cast<int>(std::min<int64_t>(tasks_, threads_)); }
  int thread_of(int member) const { return member * threads_ / member_count(); }
  int member_of(int thread) const {
    return static_cast<int>(ceil_div(int64_t{thread} * member_count(), threads_));
  }

  bool has_tasks(int queue) const { return !queues_[queue].unclaimed.load().empty(); }
  bool is_finished() const { return root_.unfinished == 0; }

  // The owner takes from the front, and thieves from the back.
  std::optional<int64_t> claim(int queue, bool is_owner) {
    std::atomic<Range>& unclaimed = queues_[queue].unclaimed;
    for (Range left = unclaimed; !left.empty();) {
      const Range rest =
          is_owner ? Range{left.first + 1, left.last} : Range{left.first, left.last - 1};
      if (!unclaimed.compare_exchange_weak(left, rest)) continue;
      if (rest.empty() && groups_[queue / group_size_].close(queue % group_size_))
        root_.close(queue / group_size_);
      return is_owner ? left.first : rest.last;
    }
    return std::nullopt;
  }

  // Reports tasks that were claimed from this queue. True if they were the run's last.
  bool finish(int queue, int64_t count) {
    return groups_[queue / group_size_].finish(count) && root_.finish(1);
  }

  // Visits each queue that still holds tasks, nearest to this thread first, and none twice.
  template <class Visit>
  void for_each_victim(int thief, Visit visit) const {
    const auto search = [&](int group) {
      groups_[group].for_each_open(thief % group_size_,
                                   [&](int queue) { visit(group * group_size_ + queue); });
    };
    // The root is read only once the thief's own group has run dry.
    search(thief / group_size_);
    root_.for_each_open(thief / group_size_, search);
  }

 private:
  // As many cores as share a last-level cache on AMD's CPUs.
  static constexpr int kLeastGroupSize = 8;

  struct alignas(uint64_t) Range {
    bool empty() const { return first == last; }

    uint32_t first, last;
  };

  struct alignas(kAlignment) Queue {
    std::atomic<Range> unclaimed = Range{0, 0};
  };

  // What a group knows of its queues, or the root of its groups.
  struct alignas(kAlignment) Summary {
    void reset(uint64_t parts, int64_t count) {
      open.store(parts, std::memory_order_relaxed);
      unfinished.store(count, std::memory_order_relaxed);
    }
    // Each of these is true if nothing is left.
    bool close(int part) { return open.fetch_and(~bit(part)) == bit(part); }
    bool finish(int64_t count) { return unfinished.fetch_sub(count) == count; }

    // Threads are numbered in the order of the machine's topology. So the more leading bits two
    // numbers share, the more hardware they do, and thieves start on different victims.
    template <class Visit>
    void for_each_open(int own, Visit visit) const {
      for (uint64_t tried = 0, left = open; left != 0; left = open & ~tried) {
        int distance = 0;
        while ((left & bit(own ^ distance)) == 0) ++distance;
        tried |= bit(own ^ distance);
        visit(own ^ distance);
      }
    }

    std::atomic<uint64_t> open = 0;
    std::atomic<int64_t> unfinished = 0;
  };

  static constexpr uint64_t bit(int index) { return uint64_t{1} << index; }

  uint32_t first_task(int member) const {
    return static_cast<uint32_t>(ceil_div(tasks_ * member, member_count()));
  }

  const int threads_, group_size_;
  std::vector<Queue> queues_;
  std::vector<Summary> groups_;
  Summary root_;
  int64_t tasks_ = 0;
};

}  // namespace markstep
