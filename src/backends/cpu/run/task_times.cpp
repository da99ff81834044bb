#include "backends/cpu/run/task_times.h"

#include <atomic>
#include <ctime>
#include <optional>
#include <utility>

#include "support/dispatcher.h"
#include "support/fork.h"

namespace markstep::cpu {
namespace {

std::atomic<bool> task_timing = false;

struct TimedCalls {
  LeafMutex mutex;
  std::vector<TaskTimes> calls;
};

TimedCalls& timed_calls() {
  static auto* const kCalls = new TimedCalls;
  return *kCalls;
}

double seconds_of(clockid_t clock) {
  timespec now = {};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

class TaskTimer final : public Dispatcher {
 public:
  explicit TaskTimer(TaskTimes& times) : times_(times) {}

  void run(int64_t tasks, ThreadPool::Task task, Scratch& scratch) override {
    std::vector<double>& run = times_.runs.emplace_back(tasks);
    end_stretch();
    for (int64_t index = 0; index < tasks; ++index) {
      run_task(task, index, scratch);
      run[index] = lap();
    }
  }

  // A kernel lets the pool rest just before it calls ATen with several threads.
  void rest() override {
    end_stretch();
    aten_start_ = seconds_of(CLOCK_PROCESS_CPUTIME_ID);
  }

  // Ends the time outside tasks.
  void end_stretch() {
    const double own = lap();
    if (const std::optional<double> start = std::exchange(aten_start_, std::nullopt)) {
      times_.aten += seconds_of(CLOCK_PROCESS_CPUTIME_ID) - *start;
    } else {
      times_.serial += own;
    }
  }

 private:
  double lap() {
    const double now = seconds_of(CLOCK_THREAD_CPUTIME_ID);
    return now - std::exchange(lap_start_, now);
  }

  TaskTimes& times_;
  double lap_start_ = seconds_of(CLOCK_THREAD_CPUTIME_ID);
  std::optional<double> aten_start_;
};

}  // namespace

void set_task_timing(bool is_on) { task_timing = is_on; }
bool is_timing_tasks() { return task_timing; }

void time_tasks(std::string name, ThreadPool& workers,
                c10::function_ref<void(ThreadPool&)> kernel) {
  TaskTimes times{std::move(name), workers.count()};
  TaskTimer timer(times);
  ThreadPool stand_in(workers.count(), workers.scratch(), &timer);
  kernel(stand_in);
  timer.end_stretch();
  const std::lock_guard lock(timed_calls().mutex);
  timed_calls().calls.push_back(std::move(times));
}

std::vector<TaskTimes> take_task_times() {
  const std::lock_guard lock(timed_calls().mutex);
  return std::exchange(timed_calls().calls, {});
}

}  // namespace markstep::cpu
