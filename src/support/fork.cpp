#include "support/fork.h"

#include <pthread.h>

#include <utility>
#include <vector>

namespace markstep {
namespace {

struct Participants {
  std::mutex handlers_mutex, leaves_mutex;
  std::vector<ForkHandlers> handlers;
  std::vector<LeafMutex*> leaves;
};

Participants& participants();

void before_fork() {
  Participants& all = participants();
  all.handlers_mutex.lock();
  // The handlers run first, since they wait for threads that may still need a `LeafMutex`.
  for (const ForkHandlers& handlers : all.handlers) handlers.before();
  all.leaves_mutex.lock();
  for (LeafMutex* leaf : all.leaves) leaf->lock();
}

template <auto kSide>
void after_fork() {
  Participants& all = participants();
  for (LeafMutex* leaf : all.leaves) leaf->unlock();
  all.leaves_mutex.unlock();
  for (const ForkHandlers& handlers : all.handlers) (handlers.*kSide)();
  all.handlers_mutex.unlock();
}

Participants& participants() {
  static auto* const kParticipants = [] {
    auto* made = new Participants;
    pthread_atfork(before_fork, after_fork<&ForkHandlers::in_parent>,
                   after_fork<&ForkHandlers::in_child>);
    return made;
  }();
  return *kParticipants;
}

}  // namespace

void on_fork(ForkHandlers handlers) {
  const std::lock_guard lock(participants().handlers_mutex);
  participants().handlers.push_back(std::move(handlers));
}

LeafMutex::LeafMutex() {
  const std::lock_guard lock(participants().leaves_mutex);
  participants().leaves.push_back(this);
}

}  // namespace markstep
