#pragma once

#include <list>
#include <unordered_map>

#include "runtime/backend.h"
#include "support/events.h"

namespace markstep {

// Compiled programs by graph. The least recently used go first.
class ProgramCache {
 public:
  explicit ProgramCache(size_t most_programs) : most_programs_(most_programs) {}

  // Compiles on a miss.
  std::shared_ptr<const Program> get(const Graph& graph, Backend& backend, bool is_eager = false,
                                     const NodePlaces& places = {});
  int64_t misses() const { return misses_; }
  size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    Graph graph;
    CompileOptions options;
    std::shared_ptr<const Program> program;
  };

  // Says in a compile's event how the graph differs from the nearest one here.
  void explain(const Graph& graph, const NodePlaces& places, Span& compile) const;
  void evict();

  size_t most_programs_, nodes_ = 0;
  int64_t misses_ = 0;
  std::list<Entry> entries_;  // The most recent first.
  std::unordered_multimap<uint64_t, std::list<Entry>::iterator> by_hash_;
};

}  // namespace markstep
