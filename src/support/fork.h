// Keeps the engine usable in a forked child, such as a DataLoader's worker.
#pragma once

#include <functional>
#include <mutex>

namespace markstep {

struct ForkHandlers {
  std::function<void()> before, in_parent, in_child;
};

// The handlers run before the fork locks any `LeafMutex`, and after it has unlocked them.
void on_fork(ForkHandlers handlers);

// A mutex that is held across a fork, so that no child inherits it locked. Its holder takes no
// other lock, and it is never destroyed.
class LeafMutex : public std::mutex {
 public:
  LeafMutex();
};

}  // namespace markstep
