// The machine's caches, cores and NUMA nodes, from the cpuinfo library that PyTorch ships.
//
// It describes the whole machine, whatever this process's affinity. Block sizes, and with them the
// order of sums, therefore do not depend on how a process was started.
#pragma once

#include <cstdint>
#include <vector>

namespace markstep {

// Sizes of the data caches, in bytes. Where cores differ, the smallest counts. The defaults stand
// in for levels that the system does not report.
struct Caches {
  int64_t l1 = int64_t{32} << 10;   // One hardware thread's share.
  int64_t l2 = int64_t{512} << 10;  // One hardware thread's share.
  int64_t l3 = int64_t{8} << 20;    // One whole last-level cache.

  bool operator==(const Caches&) const = default;
};

// A hardware thread. SMT siblings have the same `core`.
struct Processor {
  int id = 0;  // As in Linux's affinity masks.
  int core = 0, last_level_cache = 0, node = 0;
};

struct Topology {
  int core_count() const;
  int last_level_cache_count() const;
  int node_count() const;

  Caches caches = {};
  // Sorted by node, last-level cache and core, so that neighbours share the most.
  std::vector<Processor> processors = {};
};

// It has at least one processor.
const Topology& topology();

}  // namespace markstep
