// Source locations: where in the user's program an op was called.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

namespace markstep {

struct SourceLocation {
  std::string scope;   // Nested scopes, outermost first, each followed by a slash.
  std::string source;  // file:line
  std::string op;
};

using SourceLocationPtr = std::shared_ptr<const SourceLocation>;

// Finding a location takes time, so it is done only during a capture or when it was asked for.
bool wants_locations();
void keep_locations(bool always);

// Python sets a function that gives the calling thread's current line. That function may take
// locks.
void set_locator(std::string (*locate)());
// With this thread's scopes and line. The caller must hold no lock.
SourceLocationPtr location_here(std::string op);

// The location of the op that this thread is running, or ran last. It is null unless locations are
// wanted.
const SourceLocationPtr& current_location();
void set_current_location(SourceLocationPtr place);

// A named region of this thread's work. Scopes may end in any order, and on any thread.
class Scope {
 public:
  explicit Scope(std::string name);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() { state_->is_open = false; }

  // Records the scope as an event, if a capture is running.
  void end(std::string kind, std::string detail);

  struct State {
    std::string name;
    int64_t start;
    std::atomic<bool> is_open = true;
  };

 private:
  std::shared_ptr<State> state_;
};

}  // namespace markstep
