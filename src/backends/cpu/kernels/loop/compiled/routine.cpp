#include "backends/cpu/kernels/loop/compiled/routine.h"

#include <sys/mman.h>

#include <cstring>
#include <map>

#include "support/fork.h"

namespace markstep::kernels::compiled {
namespace {

#if defined(__x86_64__) && defined(__AVX2__)
constexpr bool kCanRun = true;
#else
constexpr bool kCanRun = false;
#endif
// Beyond this many, those that no loop uses are dropped.
constexpr size_t kMostIdleRoutines = 1024;

Routine load(const MachineCode& code) {
  const size_t size = code.bytes.size();
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return {};
  std::shared_ptr<void> pages(start, [size](void* mapped) { munmap(mapped, size); });
  std::memcpy(start, code.bytes.data(), size);
  if (mprotect(start, size, PROT_READ | PROT_EXEC) != 0) return {};
  return {std::move(pages), reinterpret_cast<Entry>(static_cast<std::byte*>(start) + code.entry)};
}

struct Routines {
  LeafMutex mutex;
  std::map<Formula, Routine> known;
  size_t limit = kMostIdleRoutines;
};

}  // namespace

Routine routine_for(const Formula& formula) {
  if (!kCanRun) return {};
  static auto* const kRoutines = new Routines;
  auto& [mutex, known, limit] = *kRoutines;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(formula); found != known.end()) return found->second;
  if (known.size() >= limit) {
    std::erase_if(known, [](const auto& entry) { return entry.second.pages.use_count() <= 1; });
    limit = known.size() + kMostIdleRoutines;
  }
  return known[formula] = load(emit(formula));
}

}  // namespace markstep::kernels::compiled
