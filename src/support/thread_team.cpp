#include "support/thread_team.h"

#include <bit>
#include <cerrno>
#include <utility>

#include "support/faults.h"
#include "support/threads.h"

namespace markstep {
namespace {

// Long enough to bridge the gap between two kernels, short against a time slice. Each doubling of
// the threads adds as much again, since more kernels then leave a thread out, and waking takes more
// levels of the tree.
constexpr std::chrono::microseconds kSpinPerDoubling{100};
// A thread that the system has refused is asked for again only this seldom.
constexpr int64_t kRunsBetweenThreadStarts = 1024;
// Each wake-up is a system call, which delays the waker's own tasks.
constexpr int kChildrenInWakeTree = 4;

// Only one thread writes to a count, so it needs no locked instruction.
void add_one(std::atomic<int64_t>& count) {
  count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

}  // namespace

void ThreadTeam::Sleeper::sleep_unless(c10::function_ref<bool()> condition) {
  is_asleep_ = true;
  // If a waker has cleared the flag first, its signal must be taken.
  if (condition() && is_asleep_.exchange(false)) return;
  while (sem_wait(&signal_) != 0 && errno == EINTR) {
  }
}

bool ThreadTeam::Sleeper::wake() {
  if (!is_asleep_ || !is_asleep_.exchange(false)) return false;
  sem_post(&signal_);
  return true;
}

ThreadTeam::ThreadTeam(int count, Role role)
    : count_(std::min(count, TaskQueues::kMostThreads)),
      queues_(count_),
      sleepers_(count_),
      counts_(count_) {
  if (role == Role::kKernels) placement_.emplace(count_);
  threads_.reserve(count_);
}

ThreadTeam::~ThreadTeam() {
  rest();
  is_stopping_ = true;
  for (Sleeper& sleeper : sleepers_) sleeper.wake();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadTeam::run(int64_t tasks, ThreadPool::Task task, Scratch& scratch) {
  if (tasks <= 1 || tasks > TaskQueues::kMostTasks) return run_in_order(tasks, task, scratch);
  if (is_resting_.load(std::memory_order_relaxed)) resume();
  if (runs_++ % kRunsBetweenThreadStarts == 0) start_threads();
  task_ = task;
  float_mode_ = float_mode();
  queues_.fill(tasks);
  work(0, scratch);
  const auto is_finished = [this] { return queues_.is_finished(); };
  spin_until(spin_, is_finished);
  // Sleeping frees this core for a thread that was descheduled in the middle of its task.
  while (!is_finished()) sleepers_[0].sleep_unless(is_finished);
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadTeam::resume() {
  is_resting_ = false;
  if (!placement_) return;
  placement_->begin_work();
  // With more threads than processors, a thread that spins keeps one with a task from running.
  const auto doublings = static_cast<int>(std::bit_width(static_cast<unsigned>(count_ - 1)));
  spin_ = kSpinPerDoubling * (placement_->is_oversubscribed() ? 0 : doublings);
}

void ThreadTeam::rest() {
  if (is_resting_.load(std::memory_order_relaxed)) return;
  is_resting_ = true;
  if (placement_) placement_->end_work();
}

// Threads that did start take over the tasks of those that could not.
void ThreadTeam::start_threads() {
  while (std::ssize(threads_) < count_ - 1) {
    std::thread thread =
        try_start_thread([this, own = static_cast<int>(threads_.size()) + 1] { serve(own); });
    if (!thread.joinable()) return;
    threads_.push_back(std::move(thread));
  }
}

void ThreadTeam::serve(int own) {
  if (placement_) {
    placement_->enter(own);
  } else {
    unpin_this_thread();
  }
  Scratch scratch;
  const auto has_tasks = [&] { return queues_.has_tasks(own); };
  while (!is_stopping_) {
    work(own, scratch);
    spin_until(spin_, [&] { return has_tasks() || is_resting_; });
    if (!has_tasks()) sleepers_[own].sleep_unless([&] { return has_tasks() || is_stopping_; });
  }
}

void ThreadTeam::work(int own, Scratch& scratch) {
  drain(own, own, scratch);
  queues_.for_each_victim(own, [&](int victim) { drain(victim, own, scratch); });
}

void ThreadTeam::drain(int queue, int own, Scratch& scratch) {
  add_one(counts_[own].queue_visits);
  int64_t done = 0;
  // A thread stops stealing once a new run has filled its own queue.
  while (queue == own || !queues_.has_tasks(own)) {
    const std::optional<int64_t> index = queues_.claim(queue, queue == own);
    if (!index) break;
    if (done++ == 0) {
      wake_children(queue, own);
      set_float_mode(float_mode_);
    }
    try {
      run_task(task_, *index, scratch);
    } catch (...) {
      const std::lock_guard lock(error_mutex_);
      if (!error_) error_ = std::current_exception();
    }
  }
  if (done != 0 && queues_.finish(queue, done)) sleepers_[0].wake();
}

void ThreadTeam::wake_children(int queue, int own) {
  const int first = queues_.member_of(queue) * kChildrenInWakeTree + 1;
  const int last = std::min(first + kChildrenInWakeTree, queues_.member_count());
  for (int member = first; member < last; ++member) {
    const int child = queues_.thread_of(member);
    // The queue of a child that is awake is not read, since that would slow its claims.
    if (sleepers_[child].is_asleep() && queues_.has_tasks(child) && sleepers_[child].wake())
      add_one(counts_[own].wake_ups);
  }
}

int64_t ThreadTeam::sleeping_threads() const {
  return std::ranges::count_if(sleepers_, &Sleeper::is_asleep);
}

ThreadTeam::Overhead ThreadTeam::overhead() const {
  Overhead total;
  for (const Counts& each : counts_) {
    total.queue_visits += each.queue_visits;
    total.wake_ups += each.wake_ups;
  }
  return total;
}

}  // namespace markstep
