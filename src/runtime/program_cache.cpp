#include "runtime/program_cache.h"

#include "graph/difference.h"
#include "support/memory.h"
#include "support/metrics.h"

namespace markstep {
namespace {

// A count alone would let large graphs take gigabytes. A node costs about a kilobyte.
constexpr size_t kMostCachedNodes = 150'000;
// Cached programs lodge between the host's tensors, and keep the heap from reusing or returning the
// gaps when shapes change.
constexpr int64_t kMissesBetweenTrims = 256;

}  // namespace

std::shared_ptr<const Program> ProgramCache::get(const Graph& graph, Backend& backend,
                                                 bool is_eager, const NodePlaces& places) {
  static Counter& hits = counter("CachedCompile");
  static Counter& misses = counter("UncachedCompile");
  static Counter& programs = counter("CreateCompileHandles");
  static Metric& compile_time = metric("CompileTime", Unit::kNanoseconds);
  static Metric& eager_time = metric("EagerOpCompileTime", Unit::kNanoseconds);

  const CompileOptions options = backend.options();
  for (auto [found, end] = by_hash_.equal_range(graph.hash()); found != end; ++found) {
    const auto entry = found->second;
    if (entry->options != options || entry->graph != graph) continue;
    entries_.splice(entries_.begin(), entries_, entry);
    hits.add();
    return entry->program;
  }
  misses.add();
  if (++misses_ % kMissesBetweenTrims == 0) trim_heap();
  Span span("compile", "compile (first)", current_place());
  if (span && !entries_.empty()) explain(graph, places, span);
  const Timed timed(is_eager ? eager_time : compile_time);
  auto program = backend.compile(graph, options);
  programs.add();
  entries_.push_front({graph, options, program});
  by_hash_.emplace(graph.hash(), entries_.begin());
  nodes_ += graph.node_count();
  while (entries_.size() > most_programs_ || (nodes_ > kMostCachedNodes && entries_.size() > 1))
    evict();
  return program;
}

void ProgramCache::explain(const Graph& graph, const NodePlaces& places, Span& compile) const {
  const auto nearest = std::ranges::max_element(
      entries_, {}, [&](const Entry& entry) { return likeness(graph, entry.graph); });
  const Difference found = difference(graph, nearest->graph);
  compile->name = text("compile ({})", found.what);
  compile->detail = found.details;
  if (const PlacePtr place = places.of(found.node)) compile->place = *place;
}

void ProgramCache::evict() {
  const auto oldest = std::prev(entries_.end());
  auto found = by_hash_.equal_range(oldest->graph.hash()).first;
  while (found->second != oldest) ++found;
  by_hash_.erase(found);
  nodes_ -= oldest->graph.node_count();
  entries_.pop_back();
}

}  // namespace markstep
