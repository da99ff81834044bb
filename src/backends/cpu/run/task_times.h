// Times each task and each serial stretch of the kernels, to show how far a plan for many threads
// can scale. The tasks run one after another on one thread, so any machine can do it.
#pragma once

#include <string>
#include <vector>

#include "support/thread_pool.h"

namespace markstep::cpu {

// One call of a kernel, in seconds of CPU time.
struct TaskTimes {
  std::string kernel;
  int threads = 1;    // That it was planned for.
  double serial = 0;  // On the calling thread, outside any task.
  // Of the whole process, if the kernel handed its work to ATen's threads. Their tasks are hidden.
  double aten = 0;
  std::vector<std::vector<double>> runs = {};  // The tasks of each `ThreadPool::run`.
};

// Holds for the programs that start from then on.
void set_task_timing(bool is_on);
bool is_timing_tasks();

// Runs the kernel with a stand-in for `workers`, and records its times.
void time_tasks(std::string name, ThreadPool& workers, c10::function_ref<void(ThreadPool&)> kernel);

// The calls since this was last asked, in order.
std::vector<TaskTimes> take_task_times();

}  // namespace markstep::cpu
