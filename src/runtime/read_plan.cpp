#include "runtime/read_plan.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "ir/composites/softmax.h"
#include "ir/ops/sources.h"
#include "runtime/ancestors.h"
#include "support/memory_budget.h"
#include "support/memory_cache.h"

namespace markstep {
namespace {

// A smaller value costs less to compute and store now than to keep track of.
constexpr int64_t kLeastDeferredBytes = 4096;
// Copying a smaller buffer costs less than a job of its own.
constexpr int64_t kLeastInPlaceBytes = int64_t{64} << 10;
// These follow the CPU's `recompute` pass, which would store a value that takes more anyway.
constexpr size_t kMostRecomputedOps = 12, kMostLargeOperands = 2;
// The search for an expression recurses through views too, which this bounds.
constexpr size_t kMostVisitedValues = 96;

class ReadPlanner {
 public:
  ReadPlanner(const PendingWork& work, ValueId read)
      : work_(work),
        graph_(work.graph),
        read_(read),
        values_(graph_.value_count()),
        used_(graph_),
        computed_(graph_),
        prefix_(work.barrier) {}

  std::optional<ReadPlan> plan() {
    computed_.add_value(read_);
    computed_.add_fallible_nodes();
    used_.add_fallible_nodes();
    describe_values();
    for (const Component& component : find_components()) run_or_defer(component);
    submit_in_place_writes();
    free_sparse_arenas();
    choose_stored_values();
    keep_within_memory();
    if (prefix_ != 0) prefix_ = std::max(prefix_, work_.deferred_nodes);
    if (graph_.producer(read_) < prefix_ || !is_worthwhile()) return std::nullopt;
    return prefix_ != 0 ? ReadPlan{prefix_} : list_outputs();
  }

 private:
  struct ValueState {
    // The value itself, or the one of which it is a view that is no smaller. Only a base is stored.
    ValueId base = kNoValue;
    bool is_live = false;    // A storage holds it.
    bool is_held = false;    // It is a base that takes memory whatever the plan is.
    bool is_wanted = false;  // It is a base that the rest of the step needs from the read's job.
    bool is_stored = false;
    bool is_in_place = false;  // It replaces an older value of a storage.
    // It comes from an op that combines tensors, such as a matmul. A weight that was just
    // initialised or converted does not, and is expected to outlive the step.
    bool is_activation = false;
    NodeId last_write = 0;
  };

  // Connected nodes that the read does not need. They run now or stay pending together.
  struct Component {
    std::vector<ValueId> results, operands;  // The live values that it makes, and bases it reads.
    int64_t largest_bytes = 0;
  };

  // An expression that computes a value again from stored ones.
  struct Expression {
    c10::SmallVector<ValueId, 16> visited, operands;
    size_t ops = 0, large_operands = 0;
    int64_t added_bytes = 0;  // Of the operands that would not be kept otherwise.
  };

  int64_t bytes(ValueId value) const { return graph_.type(value).bytes(); }
  ValueId base(ValueId value) const { return values_[value].base; }
  bool is_source(ValueId value) const { return graph_.op_of(value).is(kSource); }
  bool is_computed_now(ValueId value) const {
    return !is_source(value) && computed_.has_node(graph_.producer(value));
  }
  const Buffer* buffer_of(ValueId value) const {
    const auto* input = graph_.op_of(value).as<Input>();
    return input != nullptr ? work_.inputs[input->index].get() : nullptr;
  }

  bool makes_activations(NodeId node) const {
    if (const Buffer* buffer = buffer_of(graph_.result(node))) return buffer->arena != nullptr;
    int tensors = 0;
    for (const ValueId input : graph_.inputs(node)) {
      if (values_[input].is_activation) return true;
      tensors += graph_.type(input).rank() != 0 ? 1 : 0;
    }
    return tensors > 1 && !graph_.op(node).is(kElementwise);
  }

  void describe_values() {
    Ancestors already_deferred(graph_);
    for (const PendingWork::Storage& storage : work_.storages) {
      if (storage.value == kNoValue) continue;
      values_[storage.value].is_live = true;
      values_[storage.value].is_in_place |= storage.has_buffer;
      used_.add_value(storage.value);
      if (graph_.producer(storage.value) < work_.deferred_nodes)
        already_deferred.add_value(storage.value);
    }
    for (ValueId value = 0; value < graph_.value_count(); ++value) {
      ValueState& state = values_[value];
      state.base = value;
      if (graph_.op_of(value).is(kView)) {
        const ValueId viewed = graph_.inputs(graph_.producer(value))[0];
        if (bytes(viewed) <= bytes(value)) state.base = base(viewed);
      } else if (is_source(value)) {
        const Buffer* buffer = buffer_of(value);
        state.is_held =
            buffer == nullptr || buffer->storages != 0 || already_deferred.has_value(value);
      }
      values_[state.base].is_held |= state.is_live;
      state.is_activation = makes_activations(graph_.producer(value));
    }
    for (const StorageWrite& write : work_.writes) {
      if (work_.storages[write.output].value == write.value)
        values_[write.value].last_write = write.node_count;
    }
  }

  std::vector<Component> find_components() const {
    const auto is_optional = [&](NodeId node) {
      return used_.has_node(node) && !computed_.has_node(node) && !graph_.op(node).is(kSource);
    };
    // A union-find forest, in which each node points to a later one of its component.
    std::vector<NodeId> parents(graph_.node_count());
    std::iota(parents.begin(), parents.end(), 0);
    const auto root_of = [&](NodeId node) {
      while (parents[node] != node) node = parents[node] = parents[parents[node]];
      return node;
    };
    for (NodeId node = 0; node < graph_.node_count(); ++node) {
      if (!is_optional(node)) continue;
      for (const ValueId input : graph_.inputs(node)) {
        if (is_optional(graph_.producer(input))) parents[root_of(graph_.producer(input))] = node;
      }
    }
    std::unordered_map<NodeId, size_t> indices;
    std::vector<Component> components;
    for (NodeId node = 0; node < graph_.node_count(); ++node) {
      if (!is_optional(node)) continue;
      const auto [entry, is_new] = indices.try_emplace(root_of(node), components.size());
      Component& component = is_new ? components.emplace_back() : components[entry->second];
      for (const ValueId input : graph_.inputs(node)) {
        if (!is_optional(graph_.producer(input))) component.operands.push_back(base(input));
      }
      for (const ValueId result : graph_.results(node)) {
        if (values_[result].is_live) component.results.push_back(result);
        component.largest_bytes = std::max(component.largest_bytes, bytes(result));
      }
    }
    return components;
  }

  // Pending work keeps its operands in memory, so it runs now if its results are smaller than
  // those: an accuracy that would hold the logits, or an earlier batch's backward pass.
  void run_or_defer(Component component) {
    // Inputs count more than new values, since a loop that never syncs would pile them up.
    constexpr int64_t kInputWeight = 4;
    std::ranges::sort(component.operands);
    const auto repeats = std::ranges::unique(component.operands);
    component.operands.erase(repeats.begin(), repeats.end());
    int64_t held = 0, held_activations = 0, made = 0;
    for (const ValueId operand : component.operands) {
      if (values_[operand].is_held) continue;
      const Buffer* buffer = buffer_of(operand);
      held += bytes(operand) * (buffer != nullptr ? kInputWeight : 1);
      if (buffer != nullptr && buffer->is_from_read) held_activations += bytes(operand);
    }
    for (const ValueId result : component.results) made += bytes(result);
    // The margin is for small operands, such as a norm's statistics.
    if (component.largest_bytes >= kLeastDeferredBytes && held <= made + made / 2) return;
    for (const ValueId result : component.results) {
      computed_.add_value(result);
      if (held_activations >= kLeastInPlaceBytes)
        prefix_ = std::max(prefix_, values_[result].last_write);
    }
  }

  // The read's own job overwrites nothing, so it would copy a buffer to change one row of it.
  void submit_in_place_writes() {
    std::vector<bool> is_in_memory(work_.storages.size());
    for (const StorageWrite& write : work_.writes) {
      const PendingWork::Storage& storage = work_.storages[write.output];
      if (storage.value == kNoValue || bytes(write.value) < kLeastInPlaceBytes) continue;
      if (write.node_count <= work_.deferred_nodes && buffer_of(base(write.value)) != nullptr)
        is_in_memory[write.output] = true;
      if ((storage.has_buffer || is_in_memory[write.output]) && is_computed_now(base(write.value)))
        prefix_ = std::max(prefix_, write.node_count);
    }
  }

  // The values that an earlier read saved share one arena. Once their storages have mostly died, as
  // after the backward pass, an ordinary job runs their last readers, and reuses and frees the
  // arena.
  void free_sparse_arenas() {
    std::unordered_set<const std::byte*> arenas;
    int64_t total = 0;
    for (NodeId node = 0; node < work_.deferred_nodes; ++node) {
      const Buffer* buffer = buffer_of(graph_.result(node));
      if (buffer == nullptr || !buffer->arena) continue;
      if (arenas.insert(buffer->arena.get()).second) total += buffer->arena_bytes;
      if (values_[graph_.result(node)].is_held) held_in_arenas_ += buffer->type.bytes();
    }
    if (4 * held_in_arenas_ >= total) return;
    prefix_ = std::max(prefix_, work_.deferred_nodes);
    const auto is_deferred = [&](ValueId value) {
      const Buffer* buffer = buffer_of(base(value));
      return graph_.producer(base(value)) < work_.deferred_nodes &&
             (!is_source(base(value)) || (buffer != nullptr && buffer->arena));
    };
    for (NodeId node = prefix_; node < graph_.node_count(); ++node) {
      if (used_.has_node(node) && std::ranges::any_of(graph_.inputs(node), is_deferred))
        prefix_ = node + 1;
    }
  }

  void choose_stored_values() {
    values_[read_].is_stored = true;
    for (const PendingWork::Storage& storage : work_.storages) {
      if (storage.value == kNoValue) continue;
      // An in-place result replaces its old value, so an expression would save no memory. A small
      // value is stored in its storage's own shape, so that a later read finds it ready.
      if (is_computed_now(base(storage.value)) && computed_.has_value(storage.value) &&
          (storage.has_buffer || bytes(storage.value) < kLeastDeferredBytes)) {
        values_[storage.value].is_stored = true;
      } else {
        want(storage.value);
      }
    }
    for (NodeId node = 0; node < graph_.node_count(); ++node) {
      if (!used_.has_node(node) || computed_.has_node(node)) continue;
      for (const ValueId input : graph_.inputs(node)) want(input);
    }
    // Cross-entropy reads the logits in both directions, so they are kept instead of this result.
    const auto is_log_softmax = [&](ValueId value) {
      return graph_.op_of(value).as<LogSoftmax>() != nullptr && bytes(value) >= kLeastDeferredBytes;
    };
    const auto is_undecided = [&](ValueId value) {
      return values_[value].is_wanted && !values_[value].is_stored;
    };
    for (ValueId value = graph_.value_count(); value-- > 0;) {
      if (!is_undecided(value) || !is_log_softmax(value)) continue;
      for (const ValueId input : graph_.inputs(graph_.producer(value))) want(input);
    }
    for (ValueId value = 0; value < graph_.value_count(); ++value) {
      if (is_undecided(value) && !is_log_softmax(value)) store_or_recompute(value);
    }
  }

  // If the activations do not fit, they stay pending. The next job then has the whole step, which
  // the back end can checkpoint.
  void keep_within_memory() {
    int64_t saved = 0;
    for (ValueId value = 0; value < graph_.value_count(); ++value)
      saved += values_[value].is_stored && values_[value].is_activation ? bytes(value) : 0;
    const int64_t wanted = saved + saved / 4;  // The backward pass needs room too.
    if (room_for_step(wanted, memory_use().used - lent_block_bytes()) >= wanted) return;
    for (ValueId value = 0; value < graph_.value_count(); ++value) {
      ValueState& state = values_[value];
      if (state.is_activation && value != read_ && !state.is_in_place &&
          bytes(value) >= kLeastInPlaceBytes && !graph_.op_of(value).is(kFallible)) {
        state.is_stored = false;
      }
    }
  }

  void want(ValueId value) {
    if (values_[value].is_stored) return;
    if (is_computed_now(base(value))) values_[base(value)].is_wanted = true;
  }

  bool is_cheap(ValueId value) const {
    const Op& op = graph_.op_of(value);
    return op.is(kView) || op.is(kElementwise) || op.is(kCheapToRecompute);
  }

  void store_or_recompute(ValueId value) {
    Expression expression;
    if (bytes(value) >= kLeastDeferredBytes && is_cheap(value) &&
        extend(expression, value, value) && 2 * expression.added_bytes <= bytes(value)) {
      for (const ValueId operand : expression.operands)
        values_[operand].is_stored = !is_source(operand);
    } else {
      values_[value].is_stored = true;
    }
  }

  // Adds `value` to the expression for `goal`. False if the expression grows too large.
  bool extend(Expression& expression, ValueId value, ValueId goal) const {
    if (std::ranges::count(expression.visited, value) != 0) return true;
    expression.visited.push_back(value);
    if (expression.visited.size() > kMostVisitedValues) return false;
    const ValueState& state = values_[value];
    // An operand that is broadcast is small, so it is simply stored.
    const bool is_small = graph_.type(value).numel() < graph_.type(goal).numel();
    if (state.is_stored || !is_cheap(value) || (is_small && state.base == value)) {
      expression.operands.push_back(value);
      if (!state.is_stored && !(is_source(value) && state.is_held))
        expression.added_bytes += bytes(value);
      return is_small || ++expression.large_operands <= kMostLargeOperands;
    }
    const NodeId node = graph_.producer(value);
    if (!graph_.op(node).is(kView) && ++expression.ops > kMostRecomputedOps) return false;
    return std::ranges::all_of(graph_.inputs(node),
                               [&](ValueId input) { return extend(expression, input, goal); });
  }

  // Whether the plan leaves enough uncomputed or unstored, after the prefix, to pay for itself.
  bool is_worthwhile() const {
    constexpr int64_t kMostStoredPerAvoided = 8;
    // Submitting everything would also copy what an earlier read saved out of its arena.
    int64_t avoided = prefix_ == 0 ? held_in_arenas_ : 0, stored = 0;
    for (ValueId value = 0; value < graph_.value_count(); ++value) {
      const ValueState& state = values_[value];
      const NodeId node = graph_.producer(value);
      if (node < prefix_ || !used_.has_node(node) || is_source(value)) continue;
      if (state.is_stored) {
        stored += bytes(value);
      } else if (state.base == value ? state.is_wanted || !computed_.has_node(node)
                                     : state.is_live && is_source(state.base)) {
        avoided += bytes(value);
      }
    }
    return avoided >= std::max(kLeastDeferredBytes, stored / kMostStoredPerAvoided);
  }

  ReadPlan list_outputs() const {
    ReadPlan plan{.outputs = {read_}};
    std::vector<ValueId> saved;
    for (ValueId value = 0; value < graph_.value_count(); ++value) {
      if (!values_[value].is_stored || value == read_) continue;
      const bool is_saved = values_[value].is_activation && bytes(value) >= kLeastDeferredBytes &&
                            !values_[value].is_in_place;
      (is_saved ? saved : plan.outputs).push_back(value);
    }
    plan.outputs.insert(plan.outputs.end(), saved.begin(), saved.end());
    plan.saved_outputs = static_cast<int32_t>(saved.size());
    return plan;
  }

  const PendingWork& work_;
  const Graph& graph_;
  const ValueId read_;
  std::vector<ValueState> values_;
  Ancestors used_;      // What live storages and fallible nodes depend on.
  Ancestors computed_;  // What the read's job computes.
  NodeId prefix_;
  int64_t held_in_arenas_ = 0;
};

}  // namespace

std::optional<ReadPlan> plan_read(const PendingWork& work, ValueId read) {
  // This is the usual read, of the loss after the optimizer's update, so it is decided quickly.
  if (work.graph.producer(read) < work.barrier) return std::nullopt;
  return ReadPlanner(work, read).plan();
}

}  // namespace markstep
