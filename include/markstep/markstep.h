// markstep for libtorch programs. Move a model to `xla_device()`, train as usual, and call
// `mark_step()` after each update. Failures are thrown as `c10::Error`.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace markstep {

// Makes PyTorch's `xla` device work, and returns this thread's default one.
c10::Device xla_device();

// Submits what has been recorded on that device, and returns before it is done unless `waits`.
void mark_step(bool waits = false);
// Waits for what has been submitted.
void wait_device_ops();
// Seeds the device's random numbers, which `torch::manual_seed` does not reach.
void seed_device(uint64_t seed);

struct MetricTotals {
  int64_t samples = 0;
  double sum = 0;  // Times are in nanoseconds.
};

// By the names of `torch_xla.debug.metrics`. Zero for one that is not used.
int64_t read_counter(const std::string& name);
MetricTotals read_metric(const std::string& name);

// Names the ops that this thread records while it lives, and is an event of a trace.
class TraceScope {
 public:
  explicit TraceScope(std::string name);
  TraceScope(const TraceScope&) = delete;
  TraceScope& operator=(const TraceScope&) = delete;
  ~TraceScope();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct TraceEvent {
  // "scope", "record", "compile", "sync", "wait", "read", "run", "kernel", "aten" or "at once".
  std::string kind;
  std::string name, scope;
  int64_t thread, start_ns, duration_ns;
};

// One trace runs at a time, and keeps the first 256 MiB of its events.
void start_trace();
// Waits for what has been submitted.
std::vector<TraceEvent> stop_trace();
// As JSON, for Perfetto.
std::string trace_json(const std::vector<TraceEvent>& events);

}  // namespace markstep
