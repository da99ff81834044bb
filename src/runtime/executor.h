#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "runtime/backend.h"

namespace markstep {

// How many times any device has raised a failure.
int64_t raised_failures();

// Runs one device's jobs in order, on a thread of its own that never calls into Python.
class Executor {
 public:
  // Goes on after an executor that ended with job `done`.
  explicit Executor(int device_index, JobNumber done = 0)
      : device_index_(device_index), submitted_(done), done_(done) {}
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor() { stop(); }

  JobNumber submitted() const { return submitted_; }
  bool has_done(JobNumber job) const { return done_ >= job; }
  // Raises if it can take no job, as when the system refuses a thread.
  void start();
  // After `start`. One caller at a time, in the order of the jobs' numbers.
  void submit(Job job);
  // Can be interrupted.
  void wait_for(JobNumber job);
  // Cannot.
  void drain();
  // Abandons what is left, for the end of the process.
  void stop();

  // Raises the first failure that has not been raised yet, if any.
  void raise_failure();
  [[noreturn]] void raise(const FailurePtr& failure);

 private:
  void require_running() const;
  void serve();
  void finish(Job job);

  int device_index_;
  std::mutex mutex_;
  std::condition_variable job_arrived_, job_done_;
  std::deque<Job> queue_;
  std::atomic<JobNumber> submitted_, done_;
  std::atomic<bool> stopping_ = false;
  FailurePtr unraised_;
  std::thread thread_;
};

}  // namespace markstep
