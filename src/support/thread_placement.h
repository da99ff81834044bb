// Keeps each of a team's threads near its data, where that can harm nobody.
//
// Nothing is done unless the team has a thread for each core, or each hardware thread, that the
// process may use. Each thread then stays on one NUMA node. Pages lie on the node of the thread
// that first touches them, so a thread's share of a tensor stays local.
//
// No setting says whether others use the same cores, but the scheduler's statistics do. Threads are
// pinned to their cores while none of them has had to wait for a processor, and are let go when a
// loader's worker, another process or the script's own thread makes one wait.
#pragma once

#include <sched.h>

#include <chrono>
#include <mutex>
#include <span>
#include <vector>

#include "support/topology.h"

namespace markstep {

// For each thread, the allowed processors that share a core, or a node, with its own. Empty unless
// the threads fill the allowed cores exactly.
std::vector<cpu_set_t> processor_sets(const Topology& machine, const cpu_set_t& allowed,
                                      int threads, int Processor::* shared);

// The nanoseconds that a thread has spent on a processor, and waiting for one.
struct SchedulerTimes {
  int64_t running = 0, waiting = 0;
};

// Tells from the threads' waits whether they have their cores to themselves.
class CoreOwnership {
 public:
  // Takes each thread's totals so far.
  void observe(std::span<const SchedulerTimes> totals);
  bool is_owner() const { return quiet_periods_ >= needed_periods_; }

 private:
  std::vector<SchedulerTimes> before_;
  int64_t quiet_periods_ = 0, needed_periods_ = 1;
};

// Gives the calling thread the main thread's affinity. The thread that started it may be pinned.
void unpin_this_thread();

class ThreadPlacement {
 public:
  // Thread 0 is the caller.
  explicit ThreadPlacement(int threads) : ids_(threads) {}

  // Each other thread calls this as it starts.
  void enter(int thread);

  // The caller is pinned only between these two, since threads that it starts inherit its affinity.
  void begin_work();
  void end_work();

  // Whether there were more threads than processors at the last `begin_work`.
  bool is_oversubscribed() const { return is_oversubscribed_; }

 private:
  void adopt(const cpu_set_t& allowed);
  bool observe_ownership();
  void place(int thread) const;

  std::mutex mutex_;
  std::vector<pid_t> ids_;  // 0 for a thread that has not started.
  cpu_set_t allowed_ = {};
  std::vector<cpu_set_t> cores_, nodes_;
  CoreOwnership ownership_;
  std::chrono::steady_clock::time_point next_observation_;
  bool is_oversubscribed_ = false, is_pinned_ = false;
};

}  // namespace markstep
