#include "runtime/device.h"

#include "runtime/bystander.h"
#include "runtime/devices.h"
#include "runtime/host.h"
#include "support/environment.h"
#include "support/metrics.h"

namespace markstep {
namespace {

constexpr JobNumber kMostJobsBehind = 2;

void (*failure_listener)() = nullptr;

// The work of another thread's replica may be waiting for the caller's next collective.
bool is_another_replica(const std::shared_ptr<Communicator>& communicator, int index) {
  return communicator && index != default_device();
}

}  // namespace

void set_failure_listener(void (*listener)()) { failure_listener = listener; }

Device::Device(std::unique_ptr<Backend> backend, int index)
    : backend_(std::move(backend)),
      cache_(environment::kCacheSize.integer(1, INT32_MAX)),
      index_(index) {
  keep_recent_samples(environment::kMetricSamples.integer(1, INT32_MAX));
}

void Device::require_usable() const {
  MS_REQUIRE(!is_forked_replica_, "xla:{} is a replica's, so a forked child cannot use it", index_);
}

void Device::hand_over(Lock& lock, bool is_eager, bool ends_step) {
  require_usable();
  if (!trace_.has_work()) {
    trace_.clear();
    if (ends_step) trace_.begin_step();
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
  if (ends_step) trace_.begin_step();
  lock.unlock();
  executor_->run_here_if_threadless();
  if (must_end_now) wait_for(number, "wait", "wait for torch.profiler");
  if (const Observer* watcher = observer(); watcher != nullptr && observed)
    watcher->observe(*observed);
}

// A job runs in one mode, so what was recorded in another is submitted first.
void Device::follow_float_mode(Lock& lock) {
  // Autograd may record on a thread of its own, which works for the thread that called it.
  if (is_in_backward()) return;
  while (trace_.graph().node_count() != 0 && trace_.float_mode() != float_mode()) {
    hand_over(lock);
    lock.lock();
  }
  trace_.set_float_mode(float_mode());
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
  wait_for_room();
}

void Device::end_step() {
  std::unique_lock lock(*mutex_);
  hand_over(lock, false, true);
  wait_for_room();
}

void Device::wait_for_room() {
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

void Device::raise_failure() {
  if (is_bystander()) return;
  if (const FailurePtr failure = executor_->unraised_failure()) raise(failure);
}

// The program learns of the failure here, so what it records from now on is a new step.
void Device::raise(const FailurePtr& failure) {
  if (is_bystander()) std::rethrow_exception(failure->error);
  std::unique_lock lock(*mutex_);
  trace_.abandon_update(failure);
  executor_->mark_raised(failure, executor_->submitted() + (trace_.has_work() ? 2 : 1));
  // Another thread's update must not be torn between a failed step and a sound one.
  if (!is_forked_replica_) hand_over(lock, false, !trace_.is_updating());
  if (lock) lock.unlock();
  if (failure_listener != nullptr) failure_listener();
  std::rethrow_exception(failure->error);
}

void Device::finish() {
  std::unique_lock lock(*mutex_);
  if (is_forked_replica_ || is_another_replica(communicator_, index_)) return;
  hand_over(lock);
  wait_for(executor_->submitted(), "wait", "wait for the device");
}

void Device::finish_checks() {
  std::unique_lock lock(*mutex_);
  if (is_forked_replica_ || is_another_replica(communicator_, index_)) return;
  if (trace_.has_fallible_nodes()) hand_over(lock);
  if (lock) lock.unlock();
  executor_->wait_for_checks(executor_->submitted());
}

void Device::begin_update() {
  const std::lock_guard lock(*mutex_);
  trace_.begin_update();
}

StepMark Device::end_update() {
  const std::lock_guard lock(*mutex_);
  trace_.end_update();
  StepMark mark = trace_.mark();
  mark.job = executor_->submitted() + (trace_.has_work() ? 1 : 0);
  return mark;
}

void Device::wait_for_checks(const StepMark& mark) {
  if (!is_submitted(mark) || executor_->has_checked(mark.job)) return;
  const Span span("wait", "wait for the last step's checks", current_place());
  executor_->wait_for_checks(mark.job);
}

void Device::release_memory() {
  if (is_forked_replica_) return;
  if (!is_another_replica(communicator(), index_))
    wait_for(executor_->submitted(), "wait", "wait for the device");
  executor_->release_memory_if_idle();
}

void Device::join(std::shared_ptr<Communicator> communicator) {
  const std::lock_guard lock(*mutex_);
  communicator_.swap(communicator);
}

std::shared_ptr<Communicator> Device::communicator() {
  const std::lock_guard lock(*mutex_);
  return communicator_;
}

BufferPtr Device::fetch(StorageState& contents) {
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
  if (buffer->failure) raise(buffer->failure);
  return buffer;
}

bool Device::is_spoiled(const StorageState& contents) {
  std::unique_lock lock(*mutex_);
  const BufferPtr buffer = contents.buffer;
  lock.unlock();
  if (buffer) executor_->wait_for(buffer->job);
  return buffer && buffer->failure;
}

void Device::assign(StorageState& contents, BufferPtr buffer) {
  const std::lock_guard lock(*mutex_);
  trace_.assign(contents, std::move(buffer));
}

bool Device::is_from_failed_step(const StorageState& contents) {
  const std::lock_guard lock(*mutex_);
  const Buffer* buffer = contents.buffer.get();
  return buffer != nullptr && executor_->has_done(buffer->job) &&
         (buffer->failure || buffer->is_from_failed_step);
}

void Device::run_beside(Trace& trace) {
  std::optional<Submission> unobserved;
  std::unique_lock lock(*mutex_);  // It keeps a fork from finding the cache locked.
  Job job = trace.take_job(0, cache_, *backend_, false, unobserved);
  lock.unlock();
  if (!job.failure) job.compiled->program->run(job);
  if (job.failure) std::rethrow_exception(job.failure->error);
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
  executor_ =
      std::make_unique<Executor>(index_, *backend_, cache_, executor_.release()->submitted());
  trace_.begin_step();  // The parent alone hears of the old step's failure.
  if (communicator_) {
    is_forked_replica_ = true;
    std::ignore = new std::shared_ptr(std::move(communicator_));
  }
  backend_->forget_threads();
}

}  // namespace markstep
