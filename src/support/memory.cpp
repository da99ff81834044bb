#include "support/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <map>
#include <span>
#include <utility>
#include <vector>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "support/arithmetic.h"
#include "support/container.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/faults.h"
#include "support/fork.h"
#include "support/memory_cache.h"

namespace markstep {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;
// Below this, malloc recycles well by itself.
constexpr int64_t kLeastMapped = int64_t{64} << 10;
constexpr int64_t kLeastCacheLimit = int64_t{16} << 20;
// A smaller arena adds too little to the process to pay for a walk over the C heap.
constexpr int64_t kLeastBytesWorthTrimming = int64_t{16} << 20;
// Asking the container costs about as much as touching a few pages.
constexpr int64_t kBytesBetweenLimitChecks = int64_t{4} << 20;
constexpr int64_t kLeastScratchReserve = int64_t{128} << 20;
constexpr int64_t kScratchReservePerThread = int64_t{4} << 20;

thread_local int64_t mapped_by_thread = 0;

std::byte* map_pages(int64_t bytes) {
  static const bool kUseHugePages = environment::kHugePages.enabled();
  const int64_t slack = kUseHugePages && bytes >= kHugePage ? kHugePage : 0;
  void* mapped =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  auto* start = static_cast<std::byte*>(mapped);
  if (slack == 0) return start;
  const auto address = reinterpret_cast<intptr_t>(start);
  const int64_t skipped = round_up(address, kHugePage) - address;
  if (skipped != 0) munmap(start, skipped);
  munmap(start + skipped + bytes, slack - skipped);
#ifdef MADV_HUGEPAGE
  madvise(start + skipped, bytes, MADV_HUGEPAGE);
#endif
  return start + skipped;
}

class Blocks {
 public:
  using Block = std::span<std::byte>;

  // Empty if the system refuses, as below.
  Block take(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    if (is_refused(Resource::kMemory)) return {};
    std::byte* start = reuse(bytes);
    return start != nullptr ? in_use({start, start + bytes}) : fresh(bytes, true);
  }

  Block take_scratch(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    // Not all of a thread's scratch memory is touched, so the container's limit is not applied.
    Block block = is_refused(Resource::kMemory) ? Block() : fresh(bytes, false);
    const auto reserved = static_cast<size_t>(std::max(bytes, kLeastMapped));
    if (!block.empty() || reserve_.size() < reserved) return block;
    block = reserve_.first(reserved);
    reserve_ = reserve_.subspan(reserved);
    return in_use(block);
  }

  Block take_for(const CachedBlock* owner, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    if (is_refused(Resource::kMemory)) return {};
    Kept& kept = kept_[owner];
    if (std::ssize(kept.block) >= bytes) {
      in_use(kept.block.first(bytes));
    } else {
      release(std::exchange(kept.block, {}));
      // The host's copy of a model that has moved is often still resident, in the C heap.
      if (bytes >= kLeastBytesWorthTrimming) trim_heap();
      kept.block = fresh(bytes, true);
      if (kept.block.empty()) return {};
    }
    kept.lent = bytes;
    return kept.block.first(bytes);
  }

  void give(Block block, bool keep) {
    const std::lock_guard lock(mutex_);
    const int64_t bytes = std::ssize(block);
    use_.used -= bytes;
    if (bytes < kLeastMapped || !keep) return release(block);
    free_[bytes].blocks.push_back(block.data());
    free_[bytes].last_given = ++clock_;
    use_.cached += bytes;
  }

  void give_for(const CachedBlock* owner, Block block) {
    const std::lock_guard lock(mutex_);
    use_.used -= std::ssize(block);
    kept_[owner].lent = 0;
  }

  void forget(const CachedBlock* owner) {
    const std::lock_guard lock(mutex_);
    if (const auto entry = kept_.extract(owner)) release(entry.mapped().block);
  }

  void empty_cache() {
    const std::lock_guard lock(mutex_);
    release_all();
  }

  bool refill_reserve(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    if (std::ssize(reserve_) >= bytes / 2) return true;
    std::byte* start = is_refused(Resource::kMemory) ? nullptr : map_pages(bytes);
    if (start == nullptr) return false;
    if (!reserve_.empty()) munmap(reserve_.data(), reserve_.size());
    reserve_ = {start, start + bytes};
    return true;
  }

  int64_t lent_bytes() {
    const std::lock_guard lock(mutex_);
    int64_t total = 0;
    for (const auto& [owner, kept] : kept_) total += kept.lent;
    return total;
  }

  MemoryUse use() {
    const std::lock_guard lock(mutex_);
    return {use_.used, use_.peak, use_.cached + idle_bytes()};
  }

 private:
  struct FreeList {
    std::vector<std::byte*> blocks;
    int64_t last_given = 0;
  };

  // A `CachedBlock`'s pages. Those beyond what its holder asked for are idle.
  struct Kept {
    Block block;
    int64_t lent = 0;
  };

  std::byte* reuse(int64_t bytes) {
    const auto found = free_.find(bytes);
    if (found == free_.end()) return nullptr;
    std::byte* block = found->second.blocks.back();
    drop_last(found);
    return block;
  }

  Block in_use(Block block) {
    use_.peak = std::max(use_.peak, use_.used += std::ssize(block));
    return block;
  }

  Block fresh(int64_t bytes, bool heeds_limit) {
    std::byte* start = from_system(bytes, heeds_limit);
    if (start == nullptr) {
      release_all();
      start = from_system(bytes, heeds_limit);
    }
    return start != nullptr ? in_use({start, start + bytes}) : Block();
  }

  std::byte* from_system(int64_t bytes, bool heeds_limit) {
    if (bytes < kLeastMapped) return static_cast<std::byte*>(std::aligned_alloc(kAlignment, bytes));
    // Sizes that keep changing must not pile up: hold little more than was ever in use at once.
    trim(std::max(kLeastCacheLimit, use_.peak - use_.used - idle_bytes()));
    if (heeds_limit && unchecked_ + bytes >= kBytesBetweenLimitChecks) {
      if (!container_has_room(bytes + kBytesBetweenLimitChecks)) return nullptr;
      unchecked_ = 0;
    } else {
      unchecked_ += bytes;
    }
    std::byte* start = map_pages(bytes);
    if (start != nullptr) mapped_by_thread += bytes;
    return start;
  }

  static void release(Block block) {
    if (block.empty()) return;
    if (std::ssize(block) < kLeastMapped) {
      std::free(block.data());
    } else {
      munmap(block.data(), block.size());
    }
  }

  void release_all() {
    trim(0);
    for (auto& [owner, kept] : kept_) {
      const Block idle = kept.block.subspan(kept.lent);
      if (!idle.empty()) munmap(idle.data(), idle.size());
      kept.block = kept.block.first(kept.lent);
    }
    trim_heap();
  }

  int64_t idle_bytes() const {
    int64_t total = 0;
    for (const auto& [owner, kept] : kept_) total += std::ssize(kept.block) - kept.lent;
    return total;
  }

  void trim(int64_t limit) {
    while (use_.cached > limit) {
      const auto stalest =
          std::ranges::min_element(free_, {}, [](const auto& e) { return e.second.last_given; });
      munmap(stalest->second.blocks.back(), stalest->first);
      drop_last(stalest);
    }
  }

  void drop_last(std::map<int64_t, FreeList>::iterator list) {
    use_.cached -= list->first;
    list->second.blocks.pop_back();
    if (list->second.blocks.empty()) free_.erase(list);
  }

  LeafMutex mutex_;
  std::map<int64_t, FreeList> free_;
  std::map<const CachedBlock*, Kept> kept_;
  Block reserve_;
  MemoryUse use_;  // Its `cached` counts the free lists alone.
  int64_t clock_ = 0, unchecked_ = 0;
};

Blocks& blocks() {
  static auto* const kBlocks = new Blocks;
  return *kBlocks;
}

// Eight sizes between powers of two, so that near sizes share blocks.
int64_t size_class(int64_t bytes) {
  constexpr int64_t kBeyondAnyMachine = int64_t{1} << 56;
  bytes = std::min(bytes, kBeyondAnyMachine);
  if (bytes < kLeastMapped) return round_up(std::max<int64_t>(bytes, 1), kAlignment);
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
  // Many Arm servers have pages of 64 KiB.
  static const int64_t kPage = sysconf(_SC_PAGESIZE);
  return round_up(bytes, std::max(kPage, power / 8));
}

[[noreturn]] void refuse(int64_t bytes) {
  const int64_t limit = container_memory_limit();
  fail(ErrorKind::kOutOfMemory,
       text("cannot allocate {} bytes, with {} in use{}", bytes, memory_use().used,
            limit == kUnlimited ? "" : text(" and a container limit of {}", limit)));
}

template <class Give>
Memory owned(Blocks::Block block, int64_t asked, Give give) {
  if (block.empty()) refuse(asked);
  return {block.data(), [size = block.size(), give](std::byte* start) { give({start, size}); }};
}

bool can_map(int64_t bytes) {
  const int64_t mapped = size_class(bytes);
  std::byte* block = map_pages(mapped);
  if (block != nullptr) munmap(block, mapped);
  return block != nullptr;
}

template <class Fits>
void require_after_release(int64_t bytes, Fits fits) {
  if (fits()) return;
  release_cached_memory();
  if (!fits()) refuse(bytes);
}

}  // namespace

void require_allocatable(int64_t bytes) {
  static const int64_t kSurelyPossible =
      std::min(int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE), container_memory_limit());
  // The system itself decides, as it does for eager: it may have swap space.
  if (bytes > kSurelyPossible) require_free_memory(bytes);
}

bool has_free_memory(int64_t bytes) { return can_map(bytes) && container_has_room(bytes); }

int64_t lent_block_bytes() { return blocks().lent_bytes(); }

void require_free_memory(int64_t bytes) {
  require_after_release(bytes, [&] { return has_free_memory(bytes); });
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

Memory allocate(int64_t bytes) {
  return owned(blocks().take(size_class(bytes)), bytes,
               [](Blocks::Block block) { blocks().give(block, true); });
}

Memory allocate_uncached(int64_t bytes) {
  return owned(blocks().take_scratch(size_class(bytes)), bytes,
               [](Blocks::Block block) { blocks().give(block, false); });
}

MemoryUse memory_use() { return blocks().use(); }

CachedBlock::~CachedBlock() { blocks().forget(this); }

Memory CachedBlock::take(int64_t bytes) {
  Memory memory = owned(blocks().take_for(this, size_class(std::max(bytes, kLeastMapped))), bytes,
                        [this](Blocks::Block block) {
                          blocks().give_for(this, block);
                          is_held_ = false;
                        });
  is_held_ = true;
  return memory;
}

void release_cached_memory() { blocks().empty_cache(); }

AllocationBatch::AllocationBatch() : mapped_before_(mapped_by_thread) {}

void AllocationBatch::require_room() const {
  const int64_t bytes = mapped_by_thread - mapped_before_;
  if (bytes >= kBytesBetweenLimitChecks)
    require_after_release(bytes, [&] { return container_has_room(bytes); });
}

bool reserve_scratch_memory(int threads) {
  return blocks().refill_reserve(
      std::max(kLeastScratchReserve, threads * kScratchReservePerThread));
}

}  // namespace markstep
