// A graph on its way to being a program. Each pass fills in more of it.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace markstep {

// The nodes that one kernel computes. Views and sources belong to no step.
struct Step {
  struct Overwrite {
    ValueId written, read;
  };

  std::vector<NodeId> nodes;
  // Roots that it takes from memory, and those that it leaves there.
  std::vector<ValueId> reads = {}, writes = {};
  // Pairs that may share memory. The memory plan keeps those that do.
  std::vector<Overwrite> overwrites = {};
  // A result that only this step reads, and that passes through the memory of one of its writes.
  std::optional<Overwrite> staged = {};
  int64_t live_bytes = 0;  // Of the arena, while it runs.
};

// Where a root lives while the program runs.
struct Home {
  enum class Kind : uint8_t { kNone, kArena, kOutput };
  Kind kind = Kind::kNone;
  int64_t at = 0;  // An offset in bytes, or the output's number.
};

// What a plan is made for.
struct Target {
  int threads = 1;
  bool highest_precision = false;

  bool operator==(const Target&) const = default;
};

// A value that is written straight into its place in a larger one, which a later step completes.
struct Part {
  ValueId whole;
  int64_t offset;  // In bytes.
};

struct Plan {
  Graph graph;
  Target target = {};
  std::vector<Access> accesses = {};  // Of each value, once layouts are chosen.
  std::unordered_map<ValueId, Part> parts = {};
  std::vector<Step> steps = {};
  bool is_scheduled = false;     // Until then the steps are in no order.
  std::vector<Home> homes = {};  // Of each value.
  int64_t arena_bytes = 0;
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

// Sets each step's reads and writes from its nodes. Only an elementwise result can do without
// memory.
void connect_steps(Plan& plan);

// The graph alone, or once there are steps, those with their nodes and homes.
std::string to_string(const Plan& plan);

// Checks the graph, that steps follow what they read, and that no live values overlap.
void verify(const Plan& plan);

}  // namespace markstep
