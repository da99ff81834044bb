#include "backends/cpu/passes/fuse.h"

#include <algorithm>

#include "backends/cpu/emit/implementation.h"
#include "backends/cpu/passes/in_place.h"
#include "backends/cpu/passes/iteration.h"

namespace markstep::cpu {
namespace {

// Longer loops would push their own tiles out of L1.
constexpr int kMostLoopNodes = 64;
// Loops that are further apart stay so. One may be a checkpoint's second computation of the other,
// whose results must not be stored until then.
constexpr int kMostContractionsApart = 6;
constexpr NodeId kNoNode = UINT32_MAX;

class Fuser {
 public:
  explicit Fuser(const Plan& plan)
      : plan_(plan), graph_(plan.graph), nodes_(graph_.node_count()), uses_(graph_.value_count()) {
    groups_.reserve(graph_.node_count());
    for (NodeId node = 0; node < graph_.node_count(); ++node) {
      if (is_computed(graph_.op(node))) computed_.push_back(node);
    }
  }

  std::vector<FusedKernel> run() {
    for (const NodeId node : computed_) join_producers(node);
    std::for_each(computed_.rbegin(), computed_.rend(), [&](NodeId node) { join_reader(node); });
    for (const NodeId node : computed_) find_fusion_widths(node);
    for (ValueId value = 0; value < graph_.value_count(); ++value) join_siblings(value);
    for (const NodeId node : computed_) find_outer_sums(node);
    for (const NodeId node : computed_) take_epilogue(node);
    std::vector<FusedKernel> kernels = collect();
    take_prologues(kernels);
    return kernels;
  }

 private:
  struct Group {
    int stage = 0, size = 1;
    int microbatch = 0;
    Cuts cuts = {};
    bool is_loop = false;
    bool stays_apart = false;  // It is not merged with loops that read the same values, since it
                               // belongs with its own reader.
    int64_t outer_sum_cut = 0;
    NodeId core = kNoNode;
    int joined = -1;  // The group that it became part of.
    int kernel = -1;
  };
  struct NodeState {
    int group = -1;
    Cuts cuts;
    FusionWidths fusion_widths;
    int earlier_contractions = 0;
    // Whether it only recomputes: each full-size input is rematerialised, or comes from such a
    // node.
    bool is_redone = false;
  };
  // A read of a root. `is_aligned` if the reader is a loop that visits all of it in order.
  struct Use {
    NodeId reader;
    bool is_aligned;
  };

  Group& group_of(NodeId node) {
    int& index = nodes_[node].group;
    while (groups_[index].joined >= 0) index = groups_[index].joined;
    return groups_[index];
  }

  bool merge(Group& kept, Group& other) {
    if (&kept == &other) return true;
    if (kept.size + other.size > kMostLoopNodes || !kept.cuts.add(other.cuts)) return false;
    kept.size += other.size;
    other.joined = static_cast<int>(&kept - groups_.data());
    return true;
  }

  void move(NodeId node, Group& to) {
    --group_of(node).size;
    ++to.size;
    nodes_[node].group = static_cast<int>(&to - groups_.data());
  }

  bool is_elementwise_loop(NodeId node) {
    return graph_.op(node).is(kElementwise) && group_of(node).is_loop;
  }

  bool is_side_result(ValueId value) const {
    const NodeId node = graph_.producer(value);
    return value != graph_.result(node) && !is_loop_node(graph_, node) &&
           Implementations::of(graph_.op(node)).fusion_widths;
  }

  // Each microbatch goes through the recorded nodes again. It has stages of its own, since a kernel
  // that served two would keep the activations of both.
  void notice_next_microbatch(NodeId node) {
    const NodeId origin = graph_.origin(node);
    if (!plan_.has_microbatches || std::exchange(last_origin_, origin) <= origin) return;
    ++microbatch_;
    for (const Group& group : groups_) first_stage_ = std::max(first_stage_, group.stage + 1);
  }

  // Puts the node in the earliest stage in which it can run.
  void join_producers(NodeId node) {
    notice_next_microbatch(node);
    Group group{
        .stage = first_stage_, .microbatch = microbatch_, .is_loop = is_loop_node(graph_, node)};
    std::optional<Iteration> iteration;
    if (group.is_loop) iteration.emplace(plan_, node);
    c10::SmallVector<NodeId, 3> joinable;
    bool reads_rematerialized = false, reads_other = !graph_.op(node).is(kElementwise);
    for (const ValueId input : graph_.inputs(node)) {
      const ValueId root = plan_.root(input);
      const NodeId producer = graph_.producer(root);
      const bool is_aligned = iteration && iteration->covers_root(input);
      const bool is_rematerialized = plan_.accesses[input].is_rematerialized;
      if (iteration && !is_aligned) group.cuts.add(iteration->walk(input));
      if (is_aligned)
        (is_rematerialized || nodes_[producer].is_redone ? reads_rematerialized : reads_other) =
            true;
      uses_[root].push_back({node, is_aligned});
      if (plan_.is_source(root)) continue;
      const bool can_join = is_aligned && !is_rematerialized && is_elementwise_loop(producer);
      if (can_join) joinable.push_back(producer);
      // A reader of a contraction's second result waits an extra stage, so that the contraction can
      // still move into its epilogue's stage.
      const int wait = can_join ? 0 : is_side_result(root) ? 2 : 1;
      group.stage = std::max(group.stage, group_of(producer).stage + wait);
    }
    if (iteration) group.cuts.add(iteration->walk(graph_.result(node)));
    group.stays_apart = nodes_[node].is_redone = reads_rematerialized && !reads_other;
    nodes_[node].cuts = group.cuts;

    // It joins all the producers of its stage, or starts the next.
    Group trial = group;
    c10::SmallVector<Group*, 3> joined;
    for (const NodeId producer : joinable) {
      Group& other = group_of(producer);
      if (other.stage != group.stage || std::ranges::count(joined, &other) != 0) continue;
      joined.push_back(&other);
      trial.size += other.size;
      if (trial.size > kMostLoopNodes || !trial.cuts.add(other.cuts)) {
        trial = group;
        ++trial.stage;
        joined.clear();
        break;
      }
    }
    nodes_[node].group = static_cast<int>(groups_.size());
    for (Group* other : joined) other->joined = nodes_[node].group;
    groups_.push_back(std::move(trial));
  }

  // The loop that reads a value before anything else does, and reads it aligned.
  Group* first_reader(ValueId value) {
    Group* first = nullptr;
    bool is_fit = false;
    for (const Use& use : uses_[value]) {
      Group& group = group_of(use.reader);
      if (first == nullptr || group.stage < first->stage) {
        first = &group;
        is_fit = use.is_aligned;
      } else if (group.stage == first->stage) {
        is_fit &= &group == first && use.is_aligned;
      }
    }
    return is_fit && first->microbatch == group_of(graph_.producer(value)).microbatch ? first
                                                                                      : nullptr;
  }

  // Goes back through the nodes of `reader`'s loop that are functions of one tensor. They can
  // follow the reader to a later loop, and then only that tensor is kept.
  ValueId origin_in_loop(ValueId value, NodeId reader) {
    const auto is_tensor = [&](ValueId input) { return graph_.type(input).rank() != 0; };
    for (value = plan_.root(value); !plan_.is_source(value);) {
      const NodeId node = graph_.producer(value);
      const auto inputs = graph_.inputs(node);
      if (!is_elementwise_loop(node) || &group_of(node) != &group_of(reader) ||
          std::ranges::count_if(inputs, is_tensor) != 1) {
        break;
      }
      value = plan_.root(*std::ranges::find_if(inputs, is_tensor));
    }
    return value;
  }

  // Moves a node into the loop that first reads it. A value such as a mask is cheaper to compute
  // there than to store.
  void join_reader(NodeId node) {
    if (!is_elementwise_loop(node)) return;
    Group* reader = first_reader(graph_.result(node));
    if (reader == nullptr || reader == &group_of(node) || reader->size >= kMostLoopNodes) return;
    // Putting off a node that ends the lives of two values would hold more memory, not less.
    const auto ends_life = [&](ValueId input) {
      const ValueId root = plan_.root(input);
      return !plan_.is_source(root) && uses_[root].back().reader == node &&
             uses_[root].back().is_aligned;
    };
    ValueId ended = kNoValue;
    for (const ValueId input : graph_.inputs(node)) {
      if (nodes_[node].is_redone || !ends_life(input)) continue;
      const ValueId origin = origin_in_loop(input, node);
      if (ended != kNoValue && ended != origin) return;
      ended = origin;
    }
    if (reader->cuts.add(nodes_[node].cuts)) move(node, *reader);
  }

  void find_fusion_widths(NodeId node) {
    nodes_[node].earlier_contractions = contraction_count_;
    if (group_of(node).is_loop) return;
    const Op& op = graph_.op(node);
    const Implementation& implementation = Implementations::of(op);
    if (!implementation.fusion_widths) return;
    ++contraction_count_;
    nodes_[node].fusion_widths = implementation.fusion_widths(op, {plan_, node});
    for (size_t input = 0; input < graph_.inputs(node).size(); ++input) {
      if (Group* loop = sole_feeder(node, input)) loop->stays_apart = true;
    }
  }

  // The loop that computes this input for this contraction alone, if it could be its prologue.
  Group* sole_feeder(NodeId node, size_t input) {
    const ValueId operand = graph_.inputs(node)[input], root = plan_.root(operand);
    if (plan_.is_source(root) || uses_[root].size() != 1 ||
        graph_.type(root).numel() != graph_.type(operand).numel()) {
      return nullptr;
    }
    Group& loop = group_of(graph_.producer(root));
    return loop.is_loop && loop.microbatch == group_of(node).microbatch &&
                   fits_width(loop.cuts, nodes_[node].fusion_widths.before(input))
               ? &loop
               : nullptr;
  }

  // Loops of one stage that read the same value read it once.
  void join_siblings(ValueId value) {
    if (graph_.type(value).rank() == 0) return;
    NodeId last = kNoNode;
    for (const Use& use : uses_[value]) {
      if (!use.is_aligned || group_of(use.reader).stays_apart) continue;
      if (last != kNoNode && group_of(last).stage == group_of(use.reader).stage &&
          nodes_[use.reader].earlier_contractions - nodes_[last].earlier_contractions <=
              kMostContractionsApart) {
        merge(group_of(last), group_of(use.reader));
      }
      last = use.reader;
    }
  }

  void find_outer_sums(NodeId node) {
    Group& group = group_of(node);
    if (!group.is_loop || !graph_.op(node).is(kReduction)) return;
    const Walk totals = Iteration(plan_, node).walk(graph_.result(node));
    for (const Walk::Run& run : totals.runs) {
      if (run.stride == 0) group.outer_sum_cut = std::max(group.outer_sum_cut, run.cut);
    }
  }

  void take_epilogue(NodeId node) {
    if (nodes_[node].fusion_widths.epilogue == 0) return;
    Group* reader = first_reader(graph_.result(node));
    if (reader == nullptr || reader->core != kNoNode ||
        !fits_width(reader->cuts, nodes_[node].fusion_widths.epilogue)) {
      return;
    }
    // A contraction's blocks are runs of rows. If a sum kept those rows apart, each block would
    // need as many partial totals as it has elements.
    if (reader->outer_sum_cut > nodes_[node].fusion_widths.epilogue) return;
    for (const ValueId result : graph_.results(node)) {
      const auto is_later = [&](const Use& use) {
        return group_of(use.reader).stage > reader->stage;
      };
      if (is_side_result(result) && !std::ranges::all_of(uses_[result], is_later)) return;
    }
    reader->core = node;
    move(node, *reader);
  }

  std::vector<FusedKernel> collect() {
    std::vector<FusedKernel> kernels;
    for (const NodeId node : computed_) {
      Group& group = group_of(node);
      if (group.kernel < 0) {
        group.kernel = static_cast<int>(kernels.size());
        kernels.emplace_back();
      }
      FusedKernel& kernel = kernels[group.kernel];
      if (group.is_loop && node != group.core) {
        kernel.loop.push_back(node);
      } else {
        kernel.core = node;
      }
    }
    return kernels;
  }

  // A loop whose only result is a contraction's operand becomes that contraction's prologue.
  void take_prologue(std::vector<FusedKernel>& kernels, NodeId node, size_t input,
                     const std::vector<bool>& is_output) {
    Group* loop =
        nodes_[node].fusion_widths.before(input) == 0 ? nullptr : sole_feeder(node, input);
    if (loop == nullptr) return;
    if (kernels[loop->kernel].core) return;
    std::vector<NodeId>& nodes = kernels[loop->kernel].loop;
    const auto stays_inside = [&](NodeId member) {
      const ValueId result = graph_.result(member);
      const auto is_inside = [&](const Use& use) { return &group_of(use.reader) == loop; };
      return graph_.op(member).is(kElementwise) && !is_output[result] &&
             (result == plan_.root(graph_.inputs(node)[input]) ||
              std::ranges::all_of(uses_[result], is_inside));
    };
    if (!std::ranges::all_of(nodes, stays_inside)) return;
    // Nodes after the operand's own are dead.
    const NodeId last = graph_.producer(plan_.root(graph_.inputs(node)[input]));
    kernels[group_of(node).kernel].prologues.push_back(
        {input, {nodes.begin(), std::ranges::upper_bound(nodes, last)}});
    nodes.clear();
  }

  void take_prologues(std::vector<FusedKernel>& kernels) {
    std::vector<bool> is_output(graph_.value_count());
    for (const Output& output : graph_.outputs()) is_output[plan_.root(output.value)] = true;
    for (const NodeId node : computed_) {
      for (size_t input = 0; input < graph_.inputs(node).size(); ++input) {
        take_prologue(kernels, node, input, is_output);
      }
    }
    std::erase_if(kernels,
                  [](const FusedKernel& kernel) { return !kernel.core && kernel.loop.empty(); });
  }

  const Plan& plan_;
  const Graph& graph_;
  std::vector<NodeId> computed_;
  std::vector<NodeState> nodes_;
  std::vector<Group> groups_;
  int contraction_count_ = 0, microbatch_ = 0, first_stage_ = 0;
  NodeId last_origin_ = 0;
  std::vector<c10::SmallVector<Use, 2>> uses_;
};

void finish_kernels(Plan& plan) {
  find_reads_and_writes(plan);
  find_overwrites(plan);
}

}  // namespace

void fuse(Plan& plan) {
  plan.kernels = Fuser(plan).run();
  finish_kernels(plan);
}

void fuse_nothing(Plan& plan) {
  for (NodeId node = 0; node < plan.graph.node_count(); ++node) {
    if (!is_computed(plan.graph.op(node))) continue;
    plan.kernels.push_back(is_loop_node(plan.graph, node) ? FusedKernel{.loop = {node}}
                                                          : FusedKernel{.core = node});
  }
  finish_kernels(plan);
}

}  // namespace markstep::cpu
