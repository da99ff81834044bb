#include "backends/cpu/passes/recompute.h"

#include <algorithm>

#include "ir/ops/views.h"
#include "ir/rewriter.h"

namespace markstep {
namespace {

// Smaller values stay in the cache, and cost less to keep than to compile again.
constexpr int64_t kLeastElements = 4096;
constexpr size_t kMostNodes = 12, kMostOrigins = 2;
constexpr uint32_t kMostLateUses = 4;
// `redo` recurses through each view, so a longer chain of them is left as it is.
constexpr uint32_t kMostViews = 32;

// Views that keep every element, once.
bool rearranges(const Op& op) { return op.as<Reshape>() != nullptr || op.as<Permute>() != nullptr; }

class Recomputer {
 public:
  explicit Recomputer(const Graph& graph)
      : graph_(graph), lives_(graph.value_count()), eras_(graph.node_count()), rewriter_(graph) {
    trace_lives();
    for (NodeId node = 0; node < graph.node_count(); ++node) {
      if (graph.op(node).is(kElementwise)) drops_any_ |= choose(graph.result(node));
    }
  }

  bool drops_any() const { return drops_any_; }

  Graph rewrite() {
    for (NodeId node = 0; node < graph_.node_count(); ++node) {
      Rewriter::Ids inputs;
      for (const ValueId input : graph_.inputs(node)) {
        const ValueId base = lives_[input].base;
        const bool is_redone =
            lives_[base].is_dropped && is_late(base, node) && !rearranges(graph_.op(node));
        copies_.clear();
        inputs.push_back(is_redone ? redo(input, base) : rewriter_.mapped(input));
      }
      rewriter_.copy(node, inputs);
    }
    return without_dead_nodes(rewriter_.finish());
  }

 private:
  struct Life {
    ValueId base = kNoValue;  // What it rearranges, or itself.
    uint32_t views = 0;       // Between it and its base. Only a base has the fields below.
    NodeId last_use = 0;
    uint32_t late_uses = 0;
    bool must_stay = false, is_dropped = false;
  };
  // The values that one recomputation makes, and the stored ones that it starts from.
  struct Recipe {
    c10::SmallVector<ValueId, kMostNodes> made, origins;
  };

  // An era ends at each node that a loop cannot run through.
  bool is_late(ValueId value, NodeId user) const {
    return eras_[user] > eras_[graph_.producer(value)];
  }

  void trace_lives() {
    uint32_t era = 0;
    for (NodeId node = 0; node < graph_.node_count(); ++node) {
      const Op& op = graph_.op(node);
      eras_[node] = era;
      era += is_computed(op) && !op.is(kElementwise) ? 1 : 0;
      if (rearranges(op)) {
        const Life& source = lives_[graph_.inputs(node)[0]];
        if (source.views < kMostViews) {
          lives_[graph_.result(node)] = {source.base, source.views + 1};
          continue;
        }
      }
      for (const ValueId result : graph_.results(node)) lives_[result].base = result;
      for (const ValueId input : graph_.inputs(node)) {
        Life& life = lives_[lives_[input].base];
        life.last_use = node;
        life.late_uses += is_late(life.base, node) ? 1 : 0;
        life.must_stay |= op.is(kView);
      }
    }
    for (const Output& output : graph_.outputs()) {
      Life& life = lives_[lives_[output.value].base];
      life.must_stay = true;
      life.last_use = graph_.node_count();
    }
  }

  bool choose(ValueId value) {
    Life& life = lives_[value];
    const Type& type = graph_.type(value);
    if (life.must_stay || life.late_uses == 0 || life.late_uses > kMostLateUses ||
        type.numel() < kLeastElements) {
      return false;
    }
    Recipe recipe;
    if (!gather(value, value, recipe)) return false;
    int64_t revived_bytes = 0;
    for (const ValueId origin : recipe.origins) {
      if (!outlives(origin, value)) revived_bytes += graph_.type(origin).bytes();
    }
    return life.is_dropped = 2 * revived_bytes <= type.bytes();
  }

  bool outlives(ValueId stored, ValueId value) const {
    return graph_.op_of(stored).is(kSource) || lives_[stored].last_use >= lives_[value].last_use;
  }

  // An operand that is broadcast is small, and is simply kept.
  bool is_small(ValueId operand, ValueId goal) const {
    return graph_.type(operand).numel() < graph_.type(goal).numel();
  }

  bool is_made(ValueId base, ValueId goal) const {
    const Life& life = lives_[base];
    const bool is_stored = life.must_stay || (life.late_uses != 0 && !life.is_dropped);
    return base == goal ||
           (graph_.op_of(base).is(kElementwise) && !(is_stored && outlives(base, goal)));
  }

  // False if the recipe grows too long.
  bool gather(ValueId base, ValueId goal, Recipe& recipe) const {
    const bool makes = is_made(base, goal);
    auto& list = makes ? recipe.made : recipe.origins;
    if (std::ranges::count(list, base) != 0) return true;
    list.push_back(base);
    if (!makes) return list.size() <= kMostOrigins;
    return list.size() <= kMostNodes &&
           std::ranges::all_of(graph_.inputs(graph_.producer(base)), [&](ValueId input) {
             return is_small(input, goal) || gather(lives_[input].base, goal, recipe);
           });
  }

  ValueId redo(ValueId value, ValueId goal) {
    if (is_small(value, goal)) return rewriter_.mapped(value);
    const auto found = std::ranges::find(copies_, value, &std::pair<ValueId, ValueId>::first);
    if (found != copies_.end()) return found->second;
    const NodeId node = graph_.producer(value);
    Rewriter::Ids inputs;
    const bool makes = is_made(lives_[value].base, goal);
    if (makes) {
      for (const ValueId input : graph_.inputs(node)) inputs.push_back(redo(input, goal));
    } else {
      inputs.push_back(rewriter_.mapped(value));
    }
    const ValueId copy = rewriter_.graph().add(makes ? graph_.op(node) : recall_, inputs);
    copies_.emplace_back(value, copy);
    return copy;
  }

  const Graph& graph_;
  std::vector<Life> lives_;
  std::vector<uint32_t> eras_;
  bool drops_any_ = false;
  Rewriter rewriter_;
  Op recall_ = Rematerialize{};
  std::vector<std::pair<ValueId, ValueId>> copies_;  // Of the recomputation under way.
};

}  // namespace

void recompute(Plan& plan) {
  Recomputer recomputer(plan.graph);
  if (recomputer.drops_any()) plan.graph = recomputer.rewrite();
}

}  // namespace markstep
