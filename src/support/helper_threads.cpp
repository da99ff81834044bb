#include "support/helper_threads.h"

#include <unistd.h>

#include <cstring>

#include "support/thread_team.h"

namespace markstep {
namespace {

// About this many threads use up a socket's memory bandwidth.
constexpr int kMostHelpers = 16;

struct Helpers {
  const pid_t process = getpid();
  const int count = std::min<int>(kMostHelpers, std::ssize(topology().processors));
  std::mutex mutex;
  ThreadTeam team{count, ThreadTeam::Role::kHelpers};
};

// They are never destroyed. A forked child has none of the threads, so it starts afresh.
Helpers& helpers() {
  static std::atomic<Helpers*> current = nullptr;
  Helpers* found = current;
  if (found != nullptr && found->process == getpid()) return *found;
  auto made = std::make_unique<Helpers>();
  return current.compare_exchange_strong(found, made.get()) ? *made.release() : *found;
}

}  // namespace

void run_on_helpers(int64_t size, int64_t least, int threads,
                    c10::function_ref<void(int64_t first, int64_t last)> work) {
  const int64_t wanted = std::min<int64_t>(size / least, threads);
  if (wanted <= 1) return work(0, size);
  Helpers& all = helpers();
  const std::unique_lock lock(all.mutex, std::try_to_lock);
  if (!lock) return work(0, size);
  const int64_t parts = std::min<int64_t>(wanted, all.count);
  Scratch unused;
  all.team.run(
      parts,
      [&](int64_t part, Scratch& /*scratch*/) {
        work(size * part / parts, size * (part + 1) / parts);
      },
      unused);
}

void copy_bytes(void* to, const void* from, int64_t bytes, int threads) {
  if (bytes == 0) return;
  run_on_helpers(bytes, kLeastHelperBytes, threads, [&](int64_t first, int64_t last) {
    std::memcpy(static_cast<std::byte*>(to) + first, static_cast<const std::byte*>(from) + first,
                last - first);
  });
}

}  // namespace markstep
