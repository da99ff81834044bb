#include "runtime/program_cache.h"

#include "runtime/recompiles.h"
#include "support/mappings.h"
#include "support/memory.h"
#include "support/metrics.h"

namespace markstep {
namespace {

// A count alone would let large graphs take gigabytes. A node costs about a kilobyte.
constexpr size_t kMostCachedNodes = 150'000;
// A step that is larger than that comes in several large pieces, which would evict each other for
// ever. The limit therefore grows whenever such a piece comes back soon after its eviction.
constexpr NodeId kLeastLargeNodes = 10'000;
constexpr size_t kMostRecentLarge = 64;
// Cached programs lie between the host's tensors on the heap. When shapes change, the heap cannot
// reuse the gaps between them, so it is told from time to time to return those to the system.
constexpr int64_t kMissesBetweenTrims = 256;
// OpenXLA's CPU plugin maps memory for each kernel, and ends the process when Linux allows it no
// more mappings. Counting them takes milliseconds, so it follows only a compile as slow as a
// plugin's.
constexpr std::chrono::milliseconds kSlowCompile{50};

}  // namespace

ProgramCache::ProgramCache(size_t most_programs)
    : most_programs_(most_programs), most_nodes_(kMostCachedNodes) {}

std::shared_ptr<const CompiledGraph> ProgramCache::get(const Graph& graph, Backend& backend,
                                                       const CompileOptions& options, bool is_eager,
                                                       const NodeLocations& locations) {
  static Counter& hits = counter("CachedCompile");
  static Counter& misses = counter("UncachedCompile");
  static Counter& programs = counter("CreateCompileHandles");
  static Metric& compile_time = metric("CompileTime", Unit::kNanoseconds);
  static Metric& eager_time = metric("EagerOpCompileTime", Unit::kNanoseconds);

  std::unique_lock lock(mutex_);
  const bool recurs = is_large_and_recurs(graph);
  if (Entry entry = find(graph, options)) {
    hits.add();
    return entry;
  }
  // Other threads find their programs while this one compiles.
  lock.unlock();
  const std::lock_guard compiling(compile_mutex_);
  lock.lock();
  if (Entry entry = find(graph, options)) return entry;
  misses.add();
  Span span("compile", "compile (first)", current_location());
  if (span) explain(graph, locations, span);
  lock.unlock();
  if (++misses_ % kMissesBetweenTrims == 0) trim_heap();
  const Timed timed(is_eager ? eager_time : compile_time);
  const auto start = std::chrono::steady_clock::now();
  auto program = backend.compile(graph, options);
  const bool makes_room =
      std::chrono::steady_clock::now() - start > kSlowCompile && is_short_of_mappings();
  programs.add();
  lock.lock();
  if (recurs && !by_hash_.contains(graph.hash()))
    most_nodes_ = std::max(most_nodes_, nodes_) + graph.node_count();
  entries_.push_front(std::make_shared<CompiledGraph>(CompiledGraph{graph, options, program}));
  by_hash_.emplace(graph.hash(), entries_.begin());
  nodes_ += graph.node_count();
  while (entries_.size() > most_programs_ || (nodes_ > most_nodes_ && entries_.size() > 1)) evict();
  for (const size_t kept = nodes_ / 2; makes_room && nodes_ > kept && entries_.size() > 1;) evict();
  size_ = entries_.size();
  return entries_.front();
}

ProgramCache::Entry ProgramCache::find(const Graph& graph, const CompileOptions& options) {
  for (auto [found, end] = by_hash_.equal_range(graph.hash()); found != end; ++found) {
    const Entry& entry = *found->second;
    if (entry->options != options || entry->graph != graph) continue;
    entries_.splice(entries_.begin(), entries_, found->second);
    return entry;
  }
  return nullptr;
}

bool ProgramCache::is_large_and_recurs(const Graph& graph) {
  if (graph.node_count() < kLeastLargeNodes) return false;
  const bool recurs = std::ranges::count(recent_large_, graph.hash()) != 0;
  recent_large_.push_back(graph.hash());
  if (recent_large_.size() > kMostRecentLarge) recent_large_.pop_front();
  return recurs;
}

void ProgramCache::explain(const Graph& graph, const NodeLocations& locations,
                           Span& compile) const {
  std::vector<const Graph*> cached;
  for (const Entry& entry : entries_) cached.push_back(&entry->graph);
  explain_recompile(graph, locations, cached, compile);
}

void ProgramCache::evict() {
  const auto oldest = std::prev(entries_.end());
  auto found = by_hash_.equal_range((*oldest)->graph.hash()).first;
  while (found->second != oldest) ++found;
  by_hash_.erase(found);
  nodes_ -= (*oldest)->graph.node_count();
  entries_.pop_back();
}

}  // namespace markstep
