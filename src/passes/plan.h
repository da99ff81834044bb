// A graph on its way to being a program. Each pass fills in more of it.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "passes/target.h"
#include "support/buffer_reuse.h"

namespace markstep {

// The nodes that run as one kernel. Views and sources belong to none.
struct FusedKernel {
  // Elementwise nodes that compute one input of the core, a block at a time, as the core needs it.
  struct Prologue {
    size_t input;
    std::vector<NodeId> nodes;
  };
  struct Overwrite {
    ValueId written, read;
  };

  template <class Visit>
  void for_each_node(Visit visit) const {
    for (const Prologue& prologue : prologues) std::ranges::for_each(prologue.nodes, visit);
    if (core) visit(*core);
    std::ranges::for_each(loop, visit);
  }
  NodeId earliest_node() const;
  NodeId latest_node() const;
  // Only a core can fail, start a collective or wait for one.
  bool is(const Graph& graph, Trait trait) const { return core && graph.op(*core).is(trait); }

  std::vector<Prologue> prologues = {};
  // A node with a kernel of its own, such as a matmul. A plain loop has none.
  std::optional<NodeId> core = {};
  // Elementwise nodes and reductions that share one pass over memory. After a core they are its
  // epilogue, and run on each block of its result while that is in the cache.
  std::vector<NodeId> loop = {};
  // Roots that it takes from memory, and those that it leaves there.
  std::vector<ValueId> reads = {}, writes = {};
  // Pairs that may share memory. The memory plan keeps those that do.
  std::vector<Overwrite> overwrites = {};
  // A result that only this kernel reads, and that passes through the memory of one of its writes.
  std::optional<Overwrite> staged = {};
  // For a collective's start: the result that arrives in its place while other kernels run.
  std::optional<ValueId> reserves = {};
  int64_t live_bytes = 0;  // Of the arena, while it runs.
};

// Where a root lives while the program runs.
struct Allocation {
  enum class Kind : uint8_t { kNone, kArena, kOutput };
  Kind kind = Kind::kNone;
  // An offset in bytes, or the output's number. Donated blocks lie at the negative offsets.
  int64_t at = 0;
};

// A value that is written straight into its place in a larger one, which a later kernel completes.
struct Part {
  ValueId whole;
  int64_t offset;  // In bytes.
};

struct Plan {
  Graph graph;
  Target target = {};
  BufferReuse reuse = {};
  // How much of what is alive at the step's peak should be computed again instead, from 0 to 1.
  double checkpointed_share = 0;
  bool has_microbatches = false;
  std::vector<Access> accesses = {};  // Of each value, once layouts are chosen.
  std::unordered_map<ValueId, Part> parts = {};
  std::vector<FusedKernel> kernels = {};
  bool is_scheduled = false;                 // Until then the kernels are in no order.
  std::vector<Allocation> allocations = {};  // Of each value.
  int64_t arena_bytes = 0;
  std::vector<int64_t> block_offsets = {};  // Where each donated block starts, in falling order.
  bool has_outputs_in_arena = false;
  bool is_small = false;  // As `Program::is_small`.
  // Of each output: whether it may take the memory of the input that it replaces.
  std::vector<bool> donated = {};

  ValueId root(ValueId value) const { return accesses[value].root; }
  // The value that owns this root's memory.
  ValueId whole(ValueId root) const {
    const auto found = parts.find(root);
    return found == parts.end() ? root : found->second.whole;
  }
  bool is_source(ValueId value) const { return graph.op_of(value).is(kSource); }
};

inline bool is_computed(const Op& op) { return !op.is(kSource) && !op.is(kView); }

// The value of each input that the graph has, by the input's index.
std::unordered_map<int32_t, ValueId> input_values(const Graph& graph);

// Sets each kernel's reads and writes from its nodes. An elementwise result that only its own
// kernel reads stays in registers.
void find_reads_and_writes(Plan& plan);

// The graph alone, or once there are kernels, those with their nodes and allocations.
std::string to_string(const Plan& plan);

// Checks the graph, that kernels follow what they read, and that no live values overlap.
void verify(const Plan& plan);

}  // namespace markstep
