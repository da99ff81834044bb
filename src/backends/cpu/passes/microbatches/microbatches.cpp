#include "backends/cpu/passes/microbatches/microbatches.h"

#include "backends/cpu/ops/linear.h"
#include "backends/cpu/ops/output_layer.h"
#include "backends/cpu/passes/lifetimes.h"
#include "backends/cpu/passes/microbatches/splits.h"
#include "ir/composites/attention.h"
#include "ir/ops/movement.h"
#include "ir/patterns.h"
#include "ir/rewriter.h"
#include "support/environment.h"

namespace markstep::cpu {
namespace {

// The program, and the time to compile it, grow with the number of parts.
constexpr int64_t kMostChosenParts = 4, kMostParts = 64;
// A split must save this many percent of the step's memory for each percent of time that it adds.
constexpr double kLeastSavingPerWork = 5;
// People freeze most of a model's weights to save memory, so such a step may pay more for that.
constexpr double kMostAddedWork = 0.01, kMostAddedWorkIfFrozen = 0.06;
constexpr double kMostTrainedShareIfFrozen = 0.1;
constexpr int64_t kLeastSavedBytes = int64_t{32} << 20;

// Decides which nodes run for each part, and builds that graph.
class BatchSplitter {
 public:
  BatchSplitter(const Graph& graph, int64_t parts)
      : graph_(graph),
        parts_(parts),
        nodes_(graph.node_count()),
        axes_(graph.value_count(), Split::kWhole) {
    for (NodeId node = 0; node < graph.node_count(); ++node) spread_forward(node);
    spread_backward();
  }

  // Replicas must start their collectives in the recorded order.
  bool is_possible() const {
    bool splits = false;
    for (NodeId node = 0; node < graph_.node_count(); ++node) {
      if (graph_.op(node).is(kStarts) && nodes_[node].turn == Turn::kFirstPart) return false;
      splits |= nodes_[node].turn == Turn::kEachPart;
    }
    return splits;
  }

  struct Cost {
    double added_work;  // The time that the further parts add, as a share of the matmuls' time.
    bool is_mostly_frozen;

    bool is_low() const {
      return added_work <= (is_mostly_frozen ? kMostAddedWorkIfFrozen : kMostAddedWork);
    }
  };

  Cost cost(const Target& target) const {
    // These costs are in multiply-adds of one core. Cores share the memory's bandwidth.
    const double sharing = std::max(1.0, target.threads / 4.0);
    const double per_weight = 12 * sharing, per_sum = 48 * sharing;
    const double per_kernel = 2e5 * target.threads;
    double work = 1, kernels = 0, weights = 0, rounded_weights = 0, sums = 0;
    for (NodeId node = 0; node < graph_.node_count(); ++node) {
      const auto* layer = graph_.op(node).as<OutputLayer>();
      if (nodes_[node].turn != Turn::kEachPart ||
          (layer == nullptr && !LinearOperands::are_of(graph_, node))) {
        continue;
      }
      const Type &a = graph_.type(graph_.inputs(node)[0]), &b = graph_.type(graph_.inputs(node)[1]);
      const double passes = layer != nullptr && layer->has_backward() ? 2 : 1;
      work += passes * static_cast<double>(a.shape[0] * b.numel()) / speedup(a.dtype, target);
      ++kernels;
      if (nodes_[node].split.inputs[1] == Split::kWhole) {
        weights += passes * static_cast<double>(b.numel());
        // Under autocast, packing also rounds them, which takes twice as long as the rest.
        if (a.dtype != b.dtype) rounded_weights += passes * static_cast<double>(b.numel());
      }
      for (const ValueId result : graph_.results(node)) {
        if (axes_[result] == Split::kSummed &&
            (layer == nullptr || graph_.type(result).numel() == b.numel()))
          sums += static_cast<double>(graph_.type(result).numel());
      }
    }
    const double each_part =
        kernels * per_kernel + (weights + 2 * rounded_weights) * per_weight + sums * per_sum;
    // Each weight is read in both passes.
    return {static_cast<double>(parts_ - 1) * each_part / work,
            sums <= kMostTrainedShareIfFrozen * weights / 2};
  }

  Graph rewrite() {
    Rewriter rewriter(graph_);
    pieces_.assign(graph_.value_count() * parts_, {});
    for (int64_t part = 0; part < parts_; ++part) {
      for (NodeId node = 0; node < graph_.node_count(); ++node) {
        const Turn turn = nodes_[node].turn;
        if (turn == Turn::kEachPart) {
          add_part(node, part, rewriter);
        } else if (part == (turn == Turn::kFirstPart ? 0 : parts_ - 1)) {
          rewriter.copy(node, rewriter.inputs(node));
        }
      }
    }
    return without_dead_nodes(rewriter.finish());
  }

 private:
  // A node that is not split runs beside the first part if the parts need it, and else the last.
  enum class Turn : uint8_t { kFirstPart, kEachPart, kLastPart };
  struct NodeState {
    Turn turn = Turn::kLastPart;
    bool needs_all_parts = false;
    Split split = {};
  };

  static double speedup(DType dtype, const Target& target) {
    using enum Target::Bfloat16;
    if (dtype != DType::kBF16 || target.features.bfloat16 == kWidened) return 1;
    return target.features.bfloat16 == kPairs ? 2 : 8;
  }

  void split_if_it_can(NodeId node, const auto& suits) {
    for (Split& split : splits_of(graph_, node, parts_)) {
      if (!suits(split)) continue;
      std::ranges::copy(split.results, axes_.begin() + graph_.result(node));
      nodes_[node] = {Turn::kEachPart, false, std::move(split)};
      return;
    }
  }

  void spread_forward(NodeId node) {
    const auto inputs = graph_.inputs(node);
    const auto is_divided = [&](ValueId value) { return axes_[value] >= 0; };
    const auto comes_last = [&](ValueId value) {
      return axes_[value] == Split::kSummed || nodes_[graph_.producer(value)].needs_all_parts;
    };
    const bool reads_parts = std::ranges::any_of(inputs, is_divided);
    const bool is_late = std::ranges::any_of(inputs, comes_last);
    nodes_[node].needs_all_parts = reads_parts || is_late;
    if (is_late || (!reads_parts && graph_.op(node).as<Attention>() == nullptr)) return;
    split_if_it_can(node, [&](const Split& split) {
      return std::ranges::equal(inputs, split.inputs, [&](ValueId input, int64_t axis) {
        return !is_divided(input) || axes_[input] == axis;
      });
    });
  }

  // What the parts read only in parts is also computed in parts.
  void spread_backward() {
    // For each value, the axis along which all its readers divide it.
    std::vector<std::optional<int64_t>> wanted(graph_.value_count());
    for (const Output& output : graph_.outputs()) wanted[output.value] = Split::kWhole;
    for (NodeId node = graph_.node_count(); node-- > 0;) {
      NodeState& state = nodes_[node];
      if (state.turn == Turn::kFirstPart) {
        split_if_it_can(node, [&](const Split& split) {
          return split.results.size() == 1 && split.results[0] >= 0 &&
                 wanted[graph_.result(node)] == split.results[0];
        });
      }
      // A check that ran last would keep the first parts from overwriting anything.
      if (graph_.op(node).is(kFallible) && !graph_.op(node).is(kWaits) && !state.needs_all_parts)
        state.turn = Turn::kFirstPart;
      for (size_t at = 0; const ValueId input : graph_.inputs(node)) {
        const int64_t axis =
            state.turn == Turn::kEachPart ? state.split.inputs[at++] : Split::kWhole;
        wanted[input] = wanted[input].value_or(axis) == axis ? axis : Split::kWhole;
        Turn& earlier = nodes_[graph_.producer(input)].turn;
        if (state.turn != Turn::kLastPart && earlier == Turn::kLastPart) earlier = Turn::kFirstPart;
      }
    }
  }

  Value& piece(ValueId value, int64_t part) { return pieces_[value * parts_ + part]; }

  void add_part(NodeId node, int64_t part, Rewriter& rewriter) {
    const Split& split = nodes_[node].split;
    const Rewriter::Ids wholes = rewriter.inputs(node);
    Values inputs;
    for (size_t at = 0; at < wholes.size(); ++at) {
      const ValueId input = graph_.inputs(node)[at];
      const int64_t axis = split.inputs[at];
      if (axes_[input] >= 0) {
        inputs.push_back(piece(input, part));
        continue;
      }
      const Value whole(rewriter.graph(), wholes[at]);
      const int64_t length = axis >= 0 ? whole.shape()[axis] / parts_ : 0;
      inputs.push_back(axis >= 0 ? narrow(whole, axis, part * length, length) : whole);
    }
    ValueId result = graph_.result(node);
    for (const Value made : emit_part(graph_, node, split, parts_, inputs)) {
      const bool adds = axes_[result] == Split::kSummed && part != 0;
      piece(result, part) = adds ? piece(result, part - 1) + made : made;
      if (part == parts_ - 1) rewriter.map(result, joined(result).id());
      ++result;
    }
  }

  Value joined(ValueId value) {
    if (axes_[value] == Split::kSummed)
      return cast(piece(value, parts_ - 1), graph_.type(value).dtype);
    const auto first = pieces_.begin() + value * parts_;
    return concat(Values(first, first + parts_), axes_[value]);
  }

  const Graph& graph_;
  int64_t parts_;
  std::vector<NodeState> nodes_;
  std::vector<int64_t> axes_;  // Of each value, as in `Split`.
  std::vector<Value> pieces_;  // Of each value and part. A sum's piece includes the earlier ones.
};

// The greatest common divisor of the attentions' batch sizes, or 0 if there is no attention.
int64_t common_batch_size(const Graph& graph) {
  int64_t size = 0;
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    if (const auto* attention = graph.op(node).as<Attention>();
        attention != nullptr && !attention->has_dropout) {
      size = std::gcd(size, graph.type(graph.result(node)).shape[0]);
    }
  }
  return size;
}

std::optional<Graph> in_asked_parts(const Graph& graph, int64_t batch_size, int64_t most_parts) {
  int64_t parts = most_parts;
  while (batch_size % parts != 0) --parts;
  if (parts == 1) return std::nullopt;
  BatchSplitter splitter(graph, parts);
  return splitter.is_possible() ? std::optional(splitter.rewrite()) : std::nullopt;
}

std::optional<Graph> in_cheap_parts(const Plan& plan, int64_t batch_size) {
  const int64_t whole_bytes = Lifetimes(plan.graph).peak().bytes;
  if (whole_bytes < kLeastSavedBytes) return std::nullopt;
  const auto step_bytes = static_cast<double>(whole_bytes + input_bytes(plan.graph));
  for (int64_t parts = kMostChosenParts; parts > 1; --parts) {
    if (batch_size % parts != 0) continue;
    BatchSplitter splitter(plan.graph, parts);
    const BatchSplitter::Cost cost = splitter.cost(plan.target);
    if (!splitter.is_possible() || !cost.is_low()) continue;
    Graph graph = splitter.rewrite();
    const int64_t saved_bytes = whole_bytes - Lifetimes(graph).peak().bytes;
    if (saved_bytes < std::max(kLeastSavedBytes, whole_bytes / 4)) break;
    if (static_cast<double>(saved_bytes) / step_bytes >= kLeastSavingPerWork * cost.added_work)
      return graph;
  }
  return std::nullopt;
}

}  // namespace

int64_t asked_microbatches() { return environment::kMicrobatches.integer(0, kMostParts); }

void split_batch(Plan& plan) {
  const int64_t asked_parts = asked_microbatches();
  const int64_t batch_size = common_batch_size(plan.graph);
  if (batch_size < 2) return;
  std::optional<Graph> graph = asked_parts != 0
                                   ? in_asked_parts(plan.graph, batch_size, asked_parts)
                                   : in_cheap_parts(plan, batch_size);
  if (!graph) return;
  plan.graph = std::move(*graph);
  plan.has_microbatches = true;
}

}  // namespace markstep::cpu
