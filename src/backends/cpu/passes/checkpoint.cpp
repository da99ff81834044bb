#include "backends/cpu/passes/checkpoint.h"

#include "backends/cpu/passes/lifetimes.h"
#include "ir/ops/barrier.h"
#include "ir/ops/views.h"
#include "ir/rewriter.h"

namespace markstep::cpu {
namespace {

// A value is too small to be worth dropping if the saved values are this many times its size.
constexpr int64_t kNegligibleRatio = 8192;
constexpr int64_t kMostSegments = 256;

class Checkpointer {
 public:
  explicit Checkpointer(const Graph& graph)
      : graph_(graph),
        lives_(graph),
        values_(graph.value_count()),
        rewriter_(graph),
        peak_(lives_.peak().node) {
    measure_forward_pass();
  }

  Graph rewrite(double share) {
    choose_dropped_values(share);
    for (NodeId node = 0; node < graph_.node_count(); ++node) {
      Rewriter::Ids inputs = rewriter_.inputs(node);
      for (size_t at = 0; at < inputs.size() && node >= peak_; ++at) {
        const ValueId input = graph_.inputs(node)[at];
        // A view after the peak has taken its operand from the second computation already.
        if (graph_.producer(input) < peak_ && is_dropped(input)) inputs[at] = computed_again(input);
      }
      rewriter_.copy(node, inputs);
    }
    return without_dead_nodes(rewriter_.finish());
  }

 private:
  struct ValueState {
    ValueId second = kNoValue;
    // Only a root has the remaining fields.
    NodeId last_forward_use = 0;
    bool is_dropped = false;
  };

  bool is_dropped(ValueId value) const { return values_[lives_.root(value)].is_dropped; }

  void measure_forward_pass() {
    for (ValueId value = 0; value < graph_.value_count(); ++value)
      values_[value].last_forward_use = graph_.producer(value);
    saved_before_.assign(peak_ + 1, 0);
    for (NodeId node = 0; node < peak_; ++node) {
      for (const ValueId input : graph_.inputs(node))
        values_[lives_.root(input)].last_forward_use = node;
      saved_before_[node + 1] = saved_before_[node];
      for (const ValueId result : graph_.results(node))
        saved_before_[node + 1] += lives_.last_use(result) >= peak_ ? lives_.bytes(result) : 0;
    }
    crossing_ = lives_.bytes_passing([&](ValueId each) { return values_[each].last_forward_use; });
  }

  // The ends of all segments but the last. Each is the narrowest place near its share of the bytes.
  std::vector<NodeId> cuts_for(int64_t segments) const {
    const int64_t size = saved_before_.back() / segments;
    const auto first_after = [&](int64_t saved) {
      return std::ranges::upper_bound(saved_before_, saved) - saved_before_.begin();
    };
    std::vector<NodeId> cuts;
    for (int64_t saved = 0; saved + size + size / 2 < saved_before_.back();
         saved = saved_before_[cuts.back()]) {
      const auto first = crossing_.begin() + first_after(saved + size / 2);
      const auto last = crossing_.begin() + first_after(saved + size + size / 2);
      cuts.push_back(static_cast<NodeId>(std::min_element(first, last + 1) - crossing_.begin()));
    }
    return cuts;
  }

  // What stays in memory is all that crosses the cuts, and one segment at a time.
  int64_t peak_bytes_with(const std::vector<NodeId>& cuts) const {
    int64_t kept = 0, largest = 0, saved = 0;
    for (const NodeId cut : cuts) {
      kept += crossing_[cut];
      largest = std::max(largest, saved_before_[cut] - std::exchange(saved, saved_before_[cut]));
    }
    return kept + std::max(largest, saved_before_.back() - saved);
  }

  void choose_dropped_values(double share) {
    std::vector<NodeId> cuts;
    for (int64_t count = 2; count <= kMostSegments; count += (count + 3) / 4) {
      std::vector<NodeId> other = cuts_for(count);
      if (peak_bytes_with(other) < peak_bytes_with(cuts)) cuts = std::move(other);
    }
    const int64_t total = saved_before_.back();
    NodeId node = 0;
    for (const NodeId end : cuts) {
      if (static_cast<double>(saved_before_[node]) >= share * static_cast<double>(total)) break;
      for (; node < end; ++node) {
        const Op& op = graph_.op(node);
        if (op.is(kFallible) || op.is(kStarts) || op.is(kWaits) || op.as<Barrier>() != nullptr ||
            std::ranges::any_of(graph_.inputs(node),
                                [&](ValueId in) { return graph_.op_of(in).is(kWaits); }))
          continue;
        for (const ValueId result : graph_.results(node)) {
          values_[result].is_dropped = values_[result].last_forward_use < end &&
                                       lives_.bytes(result) > total / kNegligibleRatio;
        }
      }
    }
  }

  ValueId computed_again(ValueId goal) {
    Graph& built = rewriter_.graph();
    for (std::vector<ValueId> missing{goal}; !missing.empty();) {
      const size_t count = missing.size();
      const NodeId node = graph_.producer(missing.back());
      if (values_[missing.back()].second == kNoValue) {
        for (const ValueId input : graph_.inputs(node)) {
          if (is_dropped(input) && values_[input].second == kNoValue) missing.push_back(input);
        }
        if (missing.size() != count) continue;
        Rewriter::Ids inputs;
        for (const ValueId input : graph_.inputs(node))
          inputs.push_back(is_dropped(input) ? values_[input].second : read_anew(input));
        ValueId second = built.add_like(graph_, node, inputs);
        for (const ValueId result : graph_.results(node)) values_[result].second = second++;
      }
      missing.pop_back();
    }
    return values_[goal].second;
  }

  // Keeps the second computation from being fused with the first.
  ValueId read_anew(ValueId kept) {
    const ValueId value = rewriter_.mapped(kept);
    return graph_.type(kept).rank() == 0 ? value
                                         : rewriter_.graph().add(Rematerialize{}, {&value, 1});
  }

  const Graph& graph_;
  Lifetimes lives_;
  std::vector<ValueState> values_;
  Rewriter rewriter_;
  NodeId peak_;
  // For each node up to the peak: the bytes that earlier nodes save for after the peak, and the
  // bytes that they pass to later nodes before it.
  std::vector<int64_t> saved_before_, crossing_;
};

}  // namespace

void checkpoint_segments(Plan& plan) {
  if (plan.checkpointed_share > 0)
    plan.graph = Checkpointer(plan.graph).rewrite(plan.checkpointed_share);
}

}  // namespace markstep::cpu
