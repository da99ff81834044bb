#include "support/thread_pool.h"

#include <utility>

#include "support/arithmetic.h"
#include "support/faults.h"
#include "support/threads.h"

namespace markstep {
namespace {

// Long enough to bridge the gap between two kernels, short against a time slice.
constexpr std::chrono::microseconds kSpin{100};
// A thread that the system has refused is asked for again only this seldom.
constexpr int64_t kRunsBetweenThreadStarts = 1024;

}  // namespace

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_arrived_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::run(int64_t tasks, Task task) {
  tasks_run_ += tasks;
  if (tasks <= 1 || count_ == 1 || tasks > UINT32_MAX) {
    for (int64_t index = 0; index < tasks; ++index) {
      const Scratch::Frame frame(scratch_);
      task(index, scratch_);
    }
    return;
  }
  // Threads that did start take over the tasks of those that could not.
  while (std::ssize(threads_) < count_ - 1 && runs_ % kRunsBetweenThreadStarts == 0) {
    threads_.reserve(count_);
    std::thread thread =
        try_start_thread([this, own = static_cast<int>(threads_.size()) + 1] { serve(own); });
    if (!thread.joinable()) break;
    threads_.push_back(std::move(thread));
  }

  task_ = task;
  float_mode_ = float_mode();
  resting_.store(false, std::memory_order_relaxed);
  unfinished_ = tasks;
  const auto edge = [&](int thread) {
    return static_cast<uint32_t>(ceil_div(tasks * thread, count_));
  };
  for (int thread = 0; thread < count_; ++thread)
    stretches_[thread].unclaimed = Range{edge(thread), edge(thread + 1)};
  ++runs_;
  if (sleepers_ != 0) {
    {
      const std::lock_guard lock(mutex_);
    }
    work_arrived_.notify_all();
  }
  claim_tasks(0, scratch_);
  await_tasks();
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::claim_tasks(int own, Scratch& scratch) {
  int64_t done = 0;
  for (int step = 0; step < count_; ++step) {
    std::atomic<Range>& unclaimed = stretches_[(own + step) % count_].unclaimed;
    for (Range left = unclaimed; left.first < left.last;) {
      const Range rest =
          step == 0 ? Range{left.first + 1, left.last} : Range{left.first, left.last - 1};
      if (!unclaimed.compare_exchange_weak(left, rest)) continue;
      set_float_mode(float_mode_);
      try {
        const Scratch::Frame frame(scratch);
        task_(step == 0 ? left.first : rest.last, scratch);
      } catch (...) {
        const std::lock_guard lock(mutex_);
        if (!error_) error_ = std::current_exception();
      }
      ++done;
      left = unclaimed;
    }
  }
  if (done != 0 && unfinished_.fetch_sub(done) == done && caller_sleeps_) {
    {
      const std::lock_guard lock(mutex_);
    }
    work_done_.notify_one();
  }
}

void ThreadPool::await_tasks() {
  const auto done = [this] { return unfinished_ == 0; };
  if (spin_until(kSpin, done)) return;
  // Sleeping frees this core for a thread that was descheduled in the middle of its task.
  std::unique_lock lock(mutex_);
  caller_sleeps_ = true;
  work_done_.wait(lock, done);
  caller_sleeps_ = false;
}

void ThreadPool::serve(int own) {
  Scratch scratch;
  while (true) {
    const int64_t seen = runs_;
    claim_tasks(own, scratch);
    spin_until(kSpin, [&] { return runs_ != seen || resting_.load(std::memory_order_relaxed); });
    if (runs_ != seen) continue;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    work_arrived_.wait(lock, [&] { return runs_ != seen || stopping_; });
    --sleepers_;
    if (stopping_) return;
  }
}

}  // namespace markstep
