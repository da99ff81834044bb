// The timed events that a profiler's capture collects.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/source_location.h"

namespace markstep {

// Nanoseconds since the epoch, on a clock that never steps.
int64_t event_time();

struct Event {
  std::string kind, name;
  SourceLocation place = {};
  std::string detail = {};
  double flops = 0, bytes = 0;
  int64_t memory = 0;  // The bytes that all live values take.
  int64_t start = event_time(), duration = 0, thread = 0;
};

struct Capture {
  std::vector<Event> events;
  std::map<int64_t, std::string> thread_names;  // Of the engine's own threads.
  int64_t dropped = 0;
};

namespace detail {
extern std::atomic<bool> is_capturing;
}

inline bool is_capturing() { return detail::is_capturing.load(std::memory_order_relaxed); }

// Events beyond `most_bytes` are dropped. False if a capture runs already.
bool start_capture(int64_t most_bytes);
// Returns the events so far. The capture goes on with all of its room, and misses none.
Capture take_events();
Capture stop_capture();

// The event ends now, on this thread.
void add_event(Event event);
void name_thread(std::string name);

// Records an event that lasts from its construction to its destruction, if a capture is running.
class Span {
 public:
  Span(std::string_view kind, std::string_view name) {
    if (is_capturing()) event_.emplace(Event{std::string(kind), std::string(name)});
  }
  Span(std::string_view kind, std::string_view name, const SourceLocationPtr& place)
      : Span(kind, name) {
    if (event_ && place) event_->place = *place;
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span() {
    if (event_) add_event(std::move(*event_));
  }

  explicit operator bool() const { return event_.has_value(); }
  Event* operator->() { return &*event_; }

 private:
  std::optional<Event> event_;
};

}  // namespace markstep
