#include "passes/memory_plan.h"

#include <algorithm>
#include <unordered_map>

#include "ir/ops/sources.h"
#include "passes/arena.h"

namespace markstep {
namespace {

class MemoryPlanner {
 public:
  explicit MemoryPlanner(Plan& plan)
      : plan_(plan), graph_(plan.graph), lives_(graph_.value_count()) {
    plan.allocations.assign(graph_.value_count(), {});
    plan.donated.assign(graph_.outputs().size(), false);
    trace_lives();
  }

  // Lets results take over the memory of operands that die in the same kernel.
  void chain_overwrites() {
    for (int32_t index = 0; index < std::ssize(plan_.kernels); ++index) {
      const FusedKernel& kernel = plan_.kernels[index];
      for (const auto [written, read] : kernel.overwrites) {
        Life &successor = lives_[written], &dying = lives_[read];
        if (dying.last_read != index || dying.output >= 0 || dying.is_overwritten ||
            plan_.is_source(read) || successor.reuses_memory_of != kNoValue ||
            successor.is_joined || dying.is_joined) {
          continue;
        }
        if (successor.output >= 0 && can_donate(successor.output, written)) continue;
        successor.reuses_memory_of = read;
        dying.is_overwritten = true;
      }
    }
  }

  // A chain that ends in an output lives in the output's buffer from its start.
  void place_outputs(bool donates) {
    for (int32_t output = 0; output < std::ssize(graph_.outputs()); ++output) {
      ValueId first = plan_.root(graph_.outputs()[output].value);
      for (ValueId value = first; value != kNoValue; value = lives_[value].reuses_memory_of) {
        plan_.allocations[value] = {Allocation::Kind::kOutput, output};
        first = value;
      }
      plan_.donated[output] = donates && can_donate(output, first);
      if (plan_.donated[output]) lives_[first].reuses_memory_of = replaced_by(output);
    }
  }

  void place_temporaries(bool reuses) {
    ArenaPlanner arena;
    for (int32_t index = 0; index < std::ssize(plan_.kernels); ++index) {
      FusedKernel& kernel = plan_.kernels[index];
      std::erase_if(kernel.overwrites, [&](FusedKernel::Overwrite pair) {
        return lives_[pair.written].reuses_memory_of != pair.read;
      });
      for (const ValueId written : kernel.writes) {
        const ValueId value = plan_.whole(written),
                      reuses_memory_of = lives_[value].reuses_memory_of;
        if (plan_.allocations[value].kind == Allocation::Kind::kNone) {
          plan_.allocations[value] =
              reuses_memory_of != kNoValue
                  ? plan_.allocations[reuses_memory_of]
                  : Allocation{Allocation::Kind::kArena, arena.take(graph_.type(value).bytes())};
        }
        if (value == written) continue;
        plan_.allocations[written] = {Allocation::Kind::kArena,
                                      plan_.allocations[value].at + plan_.parts.at(written).offset};
      }
      kernel.live_bytes = arena.taken();
      const auto release = [&](ValueId value) {
        const Life& life = lives_[value];
        if (reuses && plan_.allocations[value].kind == Allocation::Kind::kArena &&
            !life.is_overwritten && plan_.whole(value) == value &&
            std::max(life.written, life.last_read) == index) {
          arena.give(plan_.allocations[value].at, graph_.type(value).bytes());
        }
      };
      std::ranges::for_each(kernel.reads, release);
      std::ranges::for_each(kernel.writes, release);
    }
    plan_.arena_bytes = arena.size();
  }

 private:
  // Times are numbers of kernels.
  struct Life {
    int32_t written = -1, last_read = -1;
    int32_t last_risk = -1;  // The last kernel whose failure would spoil it.
    int32_t output = -1;
    ValueId reuses_memory_of = kNoValue;
    bool is_overwritten = false;
    bool is_joined = false;  // A part, or a whole that has some.
  };

  void trace_lives() {
    for (const auto& [value, part] : plan_.parts) {
      lives_[value].is_joined = lives_[part.whole].is_joined = true;
    }
    for (NodeId node = 0; node < graph_.node_count(); ++node) {
      if (const auto* input = graph_.op(node).as<Input>())
        inputs_[input->index] = graph_.result(node);
    }
    for (int32_t output = 0; output < std::ssize(graph_.outputs()); ++output) {
      lives_[plan_.root(graph_.outputs()[output].value)].output = output;
    }
    for (int32_t index = 0; index < std::ssize(plan_.kernels); ++index) {
      const FusedKernel& kernel = plan_.kernels[index];
      int32_t risk = kernel.is(graph_, kFallible) ? index : -1;
      for (const ValueId value : kernel.reads) {
        lives_[value].last_read = index;
        risk = std::max(risk, lives_[value].last_risk);
      }
      for (const ValueId value : kernel.writes) {
        lives_[value].written = index;
        lives_[value].last_risk = risk;
      }
    }
  }

  ValueId replaced_by(int32_t output) const {
    const auto found = inputs_.find(graph_.outputs()[output].replaces);
    return found == inputs_.end() ? kNoValue : found->second;
  }

  // Whether `first`, the first value in the output's buffer, may overwrite the replaced input.
  bool can_donate(int32_t output, ValueId first) const {
    const ValueId old = replaced_by(output), result = plan_.root(graph_.outputs()[output].value);
    const int32_t when = lives_[first].written;
    if (old == kNoValue || graph_.type(old).bytes() != graph_.type(result).bytes() ||
        lives_[result].last_risk >= when || lives_[old].last_read > when) {
      return false;
    }
    return lives_[old].last_read < when || std::ranges::any_of(
                                               plan_.kernels[when].overwrites,
                                               [&](FusedKernel::Overwrite pair) {
                                                 return pair.written == first && pair.read == old;
                                               });
  }

  Plan& plan_;
  const Graph& graph_;
  std::vector<Life> lives_;
  std::unordered_map<int32_t, ValueId> inputs_;
};

}  // namespace

void plan_memory(Plan& plan) {
  MemoryPlanner planner(plan);
  planner.chain_overwrites();
  planner.place_outputs(true);
  planner.place_temporaries(true);
}

void plan_memory_without_reuse(Plan& plan) {
  MemoryPlanner planner(plan);
  planner.place_outputs(false);
  planner.place_temporaries(false);
}

}  // namespace markstep
