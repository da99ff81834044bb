#include "compiler/memory_plan.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/arena.h"
#include "graph/ops/sources.h"

namespace markstep {
namespace {

class MemoryPlanner {
 public:
  explicit MemoryPlanner(Plan& plan)
      : plan_(plan), graph_(plan.graph), lives_(graph_.value_count()) {
    plan.homes.assign(graph_.value_count(), {});
    plan.donated.assign(graph_.outputs().size(), false);
    trace_lives();
  }

  // Lets results take over the memory of operands that die in the same step.
  void chain_overwrites() {
    for (int32_t index = 0; index < std::ssize(plan_.steps); ++index) {
      const Step& step = plan_.steps[index];
      for (const auto [written, read] : step.overwrites) {
        Life &heir = lives_[written], &dying = lives_[read];
        if (dying.last_read != index || dying.output >= 0 || dying.has_heir ||
            plan_.is_source(read) || heir.inherits != kNoValue || heir.is_joined ||
            dying.is_joined) {
          continue;
        }
        if (heir.output >= 0 && can_donate(heir.output, written)) continue;
        heir.inherits = read;
        dying.has_heir = true;
      }
    }
  }

  // A chain that ends in an output lives in the output's buffer from its start.
  void place_outputs(bool donates) {
    for (int32_t output = 0; output < std::ssize(graph_.outputs()); ++output) {
      ValueId first = plan_.root(graph_.outputs()[output].value);
      for (ValueId value = first; value != kNoValue; value = lives_[value].inherits) {
        plan_.homes[value] = {Home::Kind::kOutput, output};
        first = value;
      }
      plan_.donated[output] = donates && can_donate(output, first);
      if (plan_.donated[output]) lives_[first].inherits = replaced_by(output);
    }
  }

  void place_temporaries(bool reuses) {
    ArenaPlanner arena;
    for (int32_t index = 0; index < std::ssize(plan_.steps); ++index) {
      Step& step = plan_.steps[index];
      std::erase_if(step.overwrites, [&](Step::Overwrite pair) {
        return lives_[pair.written].inherits != pair.read;
      });
      for (const ValueId written : step.writes) {
        const ValueId value = plan_.whole(written), inherits = lives_[value].inherits;
        if (plan_.homes[value].kind == Home::Kind::kNone) {
          plan_.homes[value] = inherits != kNoValue ? plan_.homes[inherits]
                                                    : Home{Home::Kind::kArena,
                                                           arena.take(graph_.type(value).bytes())};
        }
        if (value == written) continue;
        plan_.homes[written] = {Home::Kind::kArena,
                                plan_.homes[value].at + plan_.parts.at(written).offset};
      }
      step.live_bytes = arena.taken();
      const auto release = [&](ValueId value) {
        const Life& life = lives_[value];
        if (reuses && plan_.homes[value].kind == Home::Kind::kArena && !life.has_heir &&
            plan_.whole(value) == value && std::max(life.written, life.last_read) == index) {
          arena.give(plan_.homes[value].at, graph_.type(value).bytes());
        }
      };
      std::ranges::for_each(step.reads, release);
      std::ranges::for_each(step.writes, release);
    }
    plan_.arena_bytes = arena.size();
  }

 private:
  // Times are numbers of steps.
  struct Life {
    int32_t written = -1, last_read = -1;
    int32_t last_risk = -1;  // The last step whose failure would spoil it.
    int32_t output = -1;
    ValueId inherits = kNoValue;
    bool has_heir = false;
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
    for (int32_t index = 0; index < std::ssize(plan_.steps); ++index) {
      const Step& step = plan_.steps[index];
      const auto is_fallible = [&](NodeId node) { return graph_.op(node).is(kFallible); };
      int32_t risk = std::ranges::any_of(step.nodes, is_fallible) ? index : -1;
      for (const ValueId value : step.reads) {
        lives_[value].last_read = index;
        risk = std::max(risk, lives_[value].last_risk);
      }
      for (const ValueId value : step.writes) {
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
    return lives_[old].last_read < when ||
           std::ranges::any_of(
               plan_.steps[when].overwrites,
               [&](Step::Overwrite pair) { return pair.written == first && pair.read == old; });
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
