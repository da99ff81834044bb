#include "runtime/device.h"

#include "support/metrics.h"
#include "support/switches.h"

namespace markstep {
namespace {

constexpr JobNumber kMostJobsBehind = 2;

}  // namespace

Device::Device(std::unique_ptr<Backend> backend, int index)
    : backend_(std::move(backend)),
      cache_(switches::kCacheSize.integer(1, INT32_MAX)),
      index_(index) {
  keep_recent_samples(switches::kMetricSamples.integer(1, INT32_MAX));
}

void Device::require_usable() const {
  MS_REQUIRE(!is_forked_replica_, "xla:{} is a replica's, so a forked child cannot use it", index_);
}

void Device::hand_over(std::unique_lock<std::recursive_mutex>& lock, bool is_eager) {
  require_usable();
  if (!trace_.has_work()) {
    trace_.clear();
    return lock.unlock();
  }
  // First, since storages would wait for ever for a job that was taken and then refused.
  executor_->start();
  std::optional<Submission> observed;
  const JobNumber number = executor_->submitted() + 1;
  Job job = trace_.take_job(number, cache_, *backend_, is_eager, observed);
  // Its profiler may end as soon as this thread goes on.
  const bool must_end_now = job.torch_profile != nullptr;
  executor_->submit(std::move(job));
  lock.unlock();
  if (must_end_now) wait_for(number, "wait", "wait for torch.profiler");
  if (const Observer* watcher = observer(); watcher != nullptr && observed)
    watcher->observe(*observed);
}

void Device::wait_for(JobNumber job, std::string_view kind, std::string_view name) {
  static Metric& waits = metric("DeviceLockWait", Unit::kNanoseconds);
  if (executor_->has_done(job)) return;
  const Timed timed(waits);
  const Span span(kind, name, current_place());
  executor_->wait_for(job);
}

void Device::submit(bool is_eager) {
  std::unique_lock lock(*mutex_);
  hand_over(lock, is_eager);
  const JobNumber submitted = executor_->submitted();
  if (submitted > kMostJobsBehind) wait_for(submitted - kMostJobsBehind, "wait", "wait for room");
}

void Device::submit_transfers() {
  std::unique_lock lock(*mutex_);
  if (trace_.transfer_count() != 0) hand_over(lock);
}

void Device::wait() {
  wait_for(executor_->submitted(), "wait", "wait for the device");
  raise_failure();
}

void Device::join(std::shared_ptr<Communicator> communicator) {
  const std::lock_guard lock(*mutex_);
  communicator_.swap(communicator);
}

std::shared_ptr<Communicator> Device::communicator() {
  const std::lock_guard lock(*mutex_);
  return communicator_;
}

size_t Device::cached_program_count() {
  const std::lock_guard lock(*mutex_);
  return cache_.size();
}

BufferPtr Device::fetch(Contents& contents) {
  std::unique_lock lock(*mutex_);
  // All pending work, not just this value's: the rest would otherwise compute its share again.
  std::optional<Span> stall;  // From here, as the executor may take this thread's core.
  if (contents.pending != kNoValue) {
    stall.emplace("read", "read", current_place());
    hand_over(lock);
    lock.lock();
  }
  BufferPtr buffer = contents.buffer;
  lock.unlock();
  if (!buffer) return nullptr;
  if (buffer->job != 0) require_usable();
  if (!stall && !executor_->has_done(buffer->job)) stall.emplace("read", "read", current_place());
  executor_->wait_for(buffer->job);
  raise_failure();
  if (buffer->failure) executor_->raise(buffer->failure);
  return buffer;
}

bool Device::is_spoiled(const Contents& contents) {
  std::unique_lock lock(*mutex_);
  const BufferPtr buffer = contents.buffer;
  lock.unlock();
  if (buffer) executor_->wait_for(buffer->job);
  return buffer && buffer->failure;
}

void Device::assign(Contents& contents, BufferPtr buffer) {
  const std::lock_guard lock(*mutex_);
  trace_.assign(contents, std::move(buffer));
}

void Device::before_fork() {
  mutex_->lock();
  if (!communicator_) executor_->drain();
}

void Device::stop() {
  if (const auto joined = communicator()) joined->close("has exited");
  executor_->stop();
}

// The old objects belong to threads that do not exist here, and cannot even be destroyed.
void Device::after_fork_in_child() {
  std::ignore = mutex_.release();
  mutex_ = std::make_unique<std::recursive_mutex>();
  executor_ = std::make_unique<Executor>(index_, executor_.release()->submitted());
  if (communicator_) {
    is_forked_replica_ = true;
    std::ignore = new std::shared_ptr(std::move(communicator_));
  }
  backend_->forget_threads();
}

}  // namespace markstep
