// Where in the user's program something was asked for.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

namespace markstep {

struct Place {
  std::string scope;   // Nested scopes, outermost first, each followed by a slash.
  std::string source;  // file:line
  std::string op;
};

using PlacePtr = std::shared_ptr<const Place>;

// Places cost time, so they are kept only during a capture or after `keep_places(true)`.
bool wants_places();
void keep_places(bool always);

// The embedding program tells the line that this thread is at. It may take its own locks.
void set_locator(std::string (*locate)());
// With this thread's scopes and line. The caller must hold no lock.
PlacePtr place_here(std::string op);

// That of the op that this thread is in, or was last in. Null unless places are wanted.
const PlacePtr& current_place();
void set_current_place(PlacePtr place);

// A named region of this thread's work. Scopes may end in any order, and on any thread.
class Scope {
 public:
  explicit Scope(std::string name);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() { state_->is_open = false; }

  // Makes it an event, if a capture runs.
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
