#include "backends/cpu/passes/recompute.h"

#include <algorithm>

#include "backends/cpu/passes/iteration.h"
#include "ir/composites/attention.h"
#include "ir/patterns.h"
#include "ir/rewriter.h"

namespace markstep {
namespace {

// Smaller values stay in the cache, and cost less to keep than to compile again.
constexpr int64_t kLeastElements = 4096;
constexpr size_t kMostNodes = 12, kMostStoredInputs = 2;
constexpr uint32_t kMostLateUses = 4;
// A value with more uses is computed once more, after a pause of this many generations.
constexpr uint32_t kLeastPause = 16;
// `rematerialize` recurses through each view, so a longer chain of them is left as it is.
constexpr uint32_t kMostViews = 32;

// The views that a recomputation goes through. Most keep every element, once. The others repeat an
// attention mask for each head, since PyTorch turns a boolean mask into floats anew in each layer.
std::vector<bool> find_repeatable_views(const Graph& graph) {
  std::vector<bool> is_repeatable(graph.node_count());
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    const Op& op = graph.op(node);
    is_repeatable[node] = is_any_of<Reshape, Permute>(op);
    const AttentionOptions* attention = op.as<Attention>();
    if (attention == nullptr) attention = op.as<AttentionGrads>();
    if (attention == nullptr || !attention->has_mask) continue;
    const NodeId mask = graph.producer(graph.inputs(node)[AttentionOptions::kMaskInput]);
    if (graph.op(mask).as<Broadcast>() != nullptr) is_repeatable[mask] = true;
  }
  return is_repeatable;
}

class Recomputer {
 public:
  explicit Recomputer(const Graph& graph)
      : graph_(graph),
        is_repeatable_view_(find_repeatable_views(graph)),
        lifetimes_(graph.value_count()),
        generations_(graph.node_count()),
        rewriter_(graph) {
    find_lifetimes();
    for (NodeId node = 0; node < graph.node_count(); ++node) {
      if (is_recomputable(node)) drops_any_ |= decide(graph.result(node));
    }
  }

  bool drops_any() const { return drops_any_; }

  Graph rewrite() {
    for (NodeId node = 0; node < graph_.node_count(); ++node) {
      Rewriter::Ids inputs;
      for (const ValueId input : graph_.inputs(node)) {
        const ValueId base = lifetimes_[input].base;
        const bool is_recomputed =
            lifetimes_[base].is_dropped && is_late(base, node) && !is_repeatable_view_[node];
        inputs.push_back(is_recomputed ? recomputed_for(node, input) : rewriter_.mapped(input));
      }
      rewriter_.copy(node, inputs);
    }
    return without_dead_nodes(rewriter_.finish());
  }

 private:
  struct Lifetime {
    ValueId base = kNoValue;  // The value that this one is a repeatable view of, or itself.
    uint32_t views = 0;       // How many views lead here from the base.

    // Only a base has the remaining fields.
    NodeId last_use = 0;
    uint32_t late_uses = 0;
    // The longest time that it goes unused, in generations, and the use that ends that pause.
    uint32_t pause = 0;
    NodeId use_after_pause = 0;
    ValueId shared_copy = kNoValue;
    bool must_stay = false, is_dropped = false;

    bool has_many_uses() const { return late_uses > kMostLateUses; }
  };
  // The values that one recomputation computes, and the stored ones that it reads.
  struct Recipe {
    c10::SmallVector<ValueId, kMostNodes> computed, stored;
  };

  // Any other node would need a kernel and memory of its own each time that it was computed.
  bool is_recomputable(NodeId node) const {
    return graph_.op(node).is(kElementwise) && cpu::is_loop_node(graph_, node);
  }

  // A generation of nodes ends at each node that a fused loop cannot run through. A value that is
  // used in a later generation than its own must be either stored or recomputed.
  bool is_late(ValueId value, NodeId user) const {
    return generations_[user] > generations_[graph_.producer(value)];
  }

  void find_lifetimes() {
    uint32_t generation = 0;
    for (NodeId node = 0; node < graph_.node_count(); ++node) {
      const Op& op = graph_.op(node);
      generations_[node] = generation;
      generation += is_computed(op) && !is_recomputable(node) ? 1 : 0;
      if (is_repeatable_view_[node]) {
        const Lifetime& source = lifetimes_[graph_.inputs(node)[0]];
        if (source.views < kMostViews) {
          lifetimes_[graph_.result(node)] = {source.base, source.views + 1};
          continue;
        }
      }
      for (const ValueId result : graph_.results(node)) lifetimes_[result].base = result;
      for (const ValueId input : graph_.inputs(node)) {
        Lifetime& lifetime = lifetimes_[lifetimes_[input].base];
        const NodeId previous = std::max(lifetime.last_use, graph_.producer(lifetime.base));
        if (const uint32_t pause = generations_[node] - generations_[previous];
            pause > lifetime.pause) {
          lifetime.pause = pause;
          lifetime.use_after_pause = node;
        }
        lifetime.last_use = node;
        lifetime.late_uses += is_late(lifetime.base, node) ? 1 : 0;
        lifetime.must_stay |= op.is(kView);
      }
    }
    for (const Output& output : graph_.outputs()) {
      Lifetime& lifetime = lifetimes_[lifetimes_[output.value].base];
      lifetime.must_stay = true;
      lifetime.last_use = graph_.node_count();
    }
  }

  // Drops the value if recomputing it keeps at most half as many bytes alive as storing it would.
  bool decide(ValueId value) {
    Lifetime& lifetime = lifetimes_[value];
    const Type& type = graph_.type(value);
    if (lifetime.must_stay || lifetime.late_uses == 0 || type.numel() < kLeastElements ||
        (lifetime.has_many_uses() && lifetime.pause < kLeastPause)) {
      return false;
    }
    Recipe recipe;
    if (!add_to_recipe(value, value, recipe)) return false;
    int64_t extended_bytes = 0;
    for (const ValueId input : recipe.stored) {
      if (!outlives(input, value)) extended_bytes += graph_.type(input).bytes();
    }
    return lifetime.is_dropped = 2 * extended_bytes <= type.bytes();
  }

  bool outlives(ValueId stored, ValueId value) const {
    return graph_.op_of(stored).is(kSource) ||
           lifetimes_[stored].last_use >= lifetimes_[value].last_use;
  }

  // An operand that is broadcast is small, and is simply kept.
  bool is_small(ValueId operand, ValueId target) const {
    return graph_.type(operand).numel() < graph_.type(target).numel();
  }

  bool is_computed_again(ValueId base, ValueId target) const {
    const Lifetime& lifetime = lifetimes_[base];
    const bool is_stored = lifetime.must_stay || (lifetime.late_uses != 0 && !lifetime.is_dropped);
    return base == target ||
           (is_recomputable(graph_.producer(base)) && !(is_stored && outlives(base, target)));
  }

  // Returns false if the recipe grows too long.
  bool add_to_recipe(ValueId base, ValueId target, Recipe& recipe) const {
    const bool computes = is_computed_again(base, target);
    auto& list = computes ? recipe.computed : recipe.stored;
    if (std::ranges::count(list, base) != 0) return true;
    list.push_back(base);
    if (!computes) return list.size() <= kMostStoredInputs;
    return list.size() <= kMostNodes &&
           std::ranges::all_of(graph_.inputs(graph_.producer(base)), [&](ValueId input) {
             return is_small(input, target) ||
                    add_to_recipe(lifetimes_[input].base, target, recipe);
           });
  }

  // Each of a few uses computes the value itself, so that it can fuse. Many uses share one copy.
  ValueId recomputed_for(NodeId user, ValueId value) {
    const ValueId base = lifetimes_[value].base;
    Lifetime& lifetime = lifetimes_[base];
    copies_.clear();
    if (lifetime.has_many_uses()) {
      if (user < lifetime.use_after_pause) return rewriter_.mapped(value);
      if (lifetime.shared_copy == kNoValue) lifetime.shared_copy = rematerialize(base, base);
      copies_.emplace_back(base, lifetime.shared_copy);
    }
    return rematerialize(value, base);
  }

  ValueId rematerialize(ValueId value, ValueId target) {
    if (is_small(value, target)) return rewriter_.mapped(value);
    const auto found = std::ranges::find(copies_, value, &std::pair<ValueId, ValueId>::first);
    if (found != copies_.end()) return found->second;
    const NodeId node = graph_.producer(value);
    Rewriter::Ids inputs;
    const bool computes = is_computed_again(lifetimes_[value].base, target);
    if (computes) {
      for (const ValueId input : graph_.inputs(node))
        inputs.push_back(rematerialize(input, target));
    } else {
      inputs.push_back(rewriter_.mapped(value));
    }
    const ValueId copy = rewriter_.graph().add(computes ? graph_.op(node) : rematerialize_, inputs);
    copies_.emplace_back(value, copy);
    return copy;
  }

  const Graph& graph_;
  std::vector<bool> is_repeatable_view_;
  std::vector<Lifetime> lifetimes_;
  std::vector<uint32_t> generations_;
  bool drops_any_ = false;
  Rewriter rewriter_;
  Op rematerialize_ = Rematerialize{};
  std::vector<std::pair<ValueId, ValueId>> copies_;  // What the current recomputation has added.
};

}  // namespace

void recompute(Plan& plan) {
  Recomputer recomputer(plan.graph);
  if (recomputer.drops_any()) plan.graph = recomputer.rewrite();
}

}  // namespace markstep
