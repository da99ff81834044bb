#include <c10/core/AutogradState.h>
#include <markstep/markstep.h>

#include "backends/cpu/backend.h"
#include "frontend/device/random_stream.h"
#include "frontend/device/step.h"
#include "frontend/install.h"
#include "runtime/devices.h"
#include "support/metrics.h"

namespace markstep {
namespace {

std::string json_string(std::string_view words) {
  std::string quoted = "\"";
  for (const unsigned char letter : words) {
    const bool is_plain = letter >= ' ' && letter != '"' && letter != '\\';
    quoted += is_plain ? std::string(1, static_cast<char>(letter)) : text("\\u{:04x}", int{letter});
  }
  return quoted + "\"";
}

}  // namespace

c10::Device xla_device() {
  static std::once_flag once;
  std::call_once(once, [] {
    set_backend([](int /*device_index*/) { return cpu::make_backend(); });
    frontend::install();
  });
  // Backward only records, so a thread of its own gains nothing.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  return {c10::kXLA, static_cast<c10::DeviceIndex>(default_device())};
}

void mark_step(bool waits) { frontend::end_step(xla_device().index(), waits); }
void wait_device_ops() { device(xla_device().index()).wait(); }

void seed_device(uint64_t seed) {
  frontend::set_random_state(xla_device().index(), seed & INT64_MAX);
}

int64_t read_counter(const std::string& name) { return counter_value(name); }

MetricTotals read_metric(const std::string& name) {
  const MetricData data = metric_data(name);
  return {data.total_samples, data.accumulator};
}

struct TraceScope::State : Scope {
  using Scope::Scope;
};

TraceScope::TraceScope(std::string name) : state_(std::make_unique<State>(std::move(name))) {}
TraceScope::~TraceScope() { state_->end("scope", ""); }

void start_trace() {
  MS_REQUIRE(start_capture(int64_t{256} << 20), "Only one profile may be run at a time.");
}

std::vector<TraceEvent> stop_trace() {
  MS_REQUIRE(is_capturing(), "No profile started");
  wait_device_ops();
  std::vector<TraceEvent> events;
  for (const Event& each : stop_capture().events)
    events.push_back(
        {each.kind, each.name, each.place.scope, each.thread, each.start, each.duration});
  return events;
}

std::string trace_json(const std::vector<TraceEvent>& events) {
  int64_t first = INT64_MAX;
  for (const TraceEvent& each : events) first = std::min(first, each.start_ns);
  std::vector<std::string> items;
  items.reserve(events.size());
  for (const TraceEvent& each : events) {
    // Recording overlaps the scopes without nesting in them, so it gets a track of its own.
    items.push_back(text(
        R"({{"ph":"X","pid":1,"tid":{},"ts":{:.3f},"dur":{:.3f},"cat":{},"name":{},"args":{{"scope":{}}}}})",
        each.kind == "record" ? 0 : each.thread, (each.start_ns - first) / 1e3,
        each.duration_ns / 1e3, json_string(each.kind), json_string(each.name),
        json_string(each.scope)));
  }
  return text("{{\"traceEvents\":[\n{}\n]}}\n", joined(items, ",\n"));
}

}  // namespace markstep
