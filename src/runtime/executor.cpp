#include "runtime/executor.h"

#include "runtime/host.h"
#include "runtime/waiting.h"
#include "support/events.h"
#include "support/metrics.h"
#include "support/threads.h"

namespace markstep {
namespace {

constexpr std::chrono::microseconds kSpin{50};
constexpr std::chrono::milliseconds kBetweenInterruptChecks{50};

std::atomic<int64_t> raised_count = 0;

void run(Job& job) {
  static Metric& execute_time = metric("ExecuteTime", Unit::kNanoseconds);
  static Metric& eager_time = metric("EagerOpExecuteTime", Unit::kNanoseconds);
  try {
    if (job.program) {
      const Timed timed(job.is_eager ? eager_time : execute_time);
      const Span span("run", "run");
      set_float_mode(job.float_mode);
      job.program->run(job);
      return;
    }
  } catch (...) {
    job.failure = std::make_shared<Failure>(std::current_exception());
  }
  for (const BufferPtr& output : job.outputs) output->failure = job.failure;
}

// The other replicas must hear of a collective that a failure has kept from starting.
void end_transfers(Job& job) {
  if (job.transfers.empty()) return;
  FailurePtr cause = job.failure;
  for (const BufferPtr& input : job.inputs) {
    if (!cause) cause = input->failure;
  }
  for (const auto& transfer : job.transfers) {
    if (cause) transfer->abandon(message_of(cause->error));
  }
  for (const auto& transfer : job.transfers) {
    try {
      transfer->wait();
    } catch (...) {
      if (!cause) cause = job.failure = std::make_shared<Failure>(std::current_exception());
    }
  }
}

// A storage whose new value is spoiled keeps its old one. Later jobs were compiled for the new
// type, so the old bytes are put in that form.
void restore(Buffer& output, const BufferPtr& previous) {
  output.memory = nullptr;
  output.resident = nullptr;
  if (!previous || previous->failure || previous->type.bytes() != output.type.bytes()) return;
  try {
    output.memory = converted(*previous, output.type);
    output.failure = nullptr;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it stays spoiled.
  }
}

}  // namespace

int64_t raised_failures() { return raised_count; }

void Executor::require_running() const {
  MS_REQUIRE(!stopping_, "the xla device cannot run work while the process exits");
}

void Executor::start() {
  const std::lock_guard lock(mutex_);
  require_running();
  if (!thread_.joinable()) thread_ = std::thread([this] { serve(); });
}

void Executor::submit(Job job) {
  job.cancelled = &stopping_;
  {
    const std::lock_guard lock(mutex_);
    require_running();
    queue_.push_back(std::move(job));
    ++submitted_;
  }
  job_arrived_.notify_one();
}

void Executor::serve() {
  name_thread(text("xla:{}", device_index_));
  while (true) {
    std::unique_lock lock(mutex_);
    job_arrived_.wait(lock, [this] { return !queue_.empty() || stopping_; });
    if (queue_.empty()) return;
    Job job = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    run(job);
    end_transfers(job);
    finish(std::move(job));
  }
}

void Executor::finish(Job job) {
  FailurePtr to_raise = job.failure;
  for (size_t index = 0; index < job.outputs.size(); ++index) {
    Buffer& output = *job.outputs[index];
    if (!output.failure) continue;
    // Work on a value that is known to be spoiled must not be dropped in silence.
    if (!to_raise && job.number >= output.failure->known_from) to_raise = output.failure;
    restore(output, job.previous[index]);
  }
  // The next job overwrites only buffers that nothing else holds.
  job = {};
  {
    const std::lock_guard lock(mutex_);
    if (!unraised_) unraised_ = std::move(to_raise);
    ++done_;
  }
  job_done_.notify_all();
}

void Executor::wait_for(JobNumber job) {
  const auto is_done = [&] { return has_done(job); };
  if (is_done() || spin_until(kSpin, is_done)) return;
  wait_with_waiter([&] {
    std::unique_lock lock(mutex_);
    return job_done_.wait_for(lock, kBetweenInterruptChecks, is_done);
  });
}

void Executor::drain() {
  std::unique_lock lock(mutex_);
  job_done_.wait(lock, [this] { return done_ == submitted_; });
}

void Executor::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  job_arrived_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Executor::raise_failure() {
  std::unique_lock lock(mutex_);
  const FailurePtr failure = unraised_;
  lock.unlock();
  if (failure) raise(failure);
}

void Executor::raise(const FailurePtr& failure) {
  {
    const std::lock_guard lock(mutex_);
    if (unraised_ == failure) unraised_ = nullptr;
    failure->known_from = std::min<JobNumber>(failure->known_from, submitted_ + 1);
  }
  ++raised_count;
  std::rethrow_exception(failure->error);
}

}  // namespace markstep
