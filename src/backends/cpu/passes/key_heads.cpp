#include "backends/cpu/passes/key_heads.h"

#include <unordered_map>

#include "ir/composites/attention.h"
#include "ir/ops/reductions.h"
#include "ir/patterns.h"
#include "ir/rewriter.h"

namespace markstep::cpu {
namespace {

constexpr size_t kKeyInput = 1, kValueInput = 2;

// Moves `access` through a reshape, a permute or a cast of `x`. Any other op gives false.
bool follow(const Op& op, const Type& x, Access& access) {
  if (const auto* reshaped = op.as<Reshape>()) return reshaped->view(x, {}, access);
  if (const auto* permuted = op.as<Permute>()) return permuted->view(x, {}, access);
  return op.as<Cast>() != nullptr;
}

class KeyHeadSharer {
 public:
  explicit KeyHeadSharer(const Graph& graph)
      : graph_(graph), uses_(use_counts(graph)), last_readers_(graph.value_count()) {
    for (NodeId node = 0; node < graph.node_count(); ++node) {
      for (const ValueId input : graph.inputs(node)) last_readers_[input] = node;
    }
    for (NodeId node = 0; node < graph.node_count(); ++node) {
      if (is_any_of<Attention, AttentionGrads>(graph.op(node))) consider(node);
    }
  }

  bool has_work() const { return !group_sizes_.empty(); }

  Graph rewrite() const {
    Rewriter rewriter(graph_);
    for (NodeId node = 0; node < graph_.node_count(); ++node) {
      if (const auto found = gradient_of_.find(node); found != gradient_of_.end()) {
        // The views and casts on the way to the sum have nothing left to do.
        if (graph_.op(node).as<Sum>() == nullptr) continue;
        rewriter.inputs(node);
        const Value grads(rewriter.graph(), rewriter.mapped(found->second));
        const Type& type = graph_.type(graph_.result(node));
        const Value by_head = permute(cast(grads, type.dtype), {0, 2, 1, 3});
        rewriter.map(graph_.result(node), reshape(by_head, type.shape).id());
        continue;
      }
      Rewriter::Ids inputs = rewriter.inputs(node);
      const auto group = group_sizes_.find(node);
      if (group == group_sizes_.end()) {
        rewriter.copy(node, inputs);
        continue;
      }
      for (const size_t at : {kKeyInput, kValueInput}) {
        Dims shape = graph_.type(graph_.inputs(node)[at]).shape;
        shape[1] /= group->second;
        inputs[at] = reshape(unrepeated(graph_.inputs(node)[at], rewriter), shape).id();
      }
      // A copy would keep the types of the old results.
      ValueId next = rewriter.graph().add(graph_.op(node), inputs);
      for (const ValueId result : graph_.results(node)) rewriter.map(result, next++);
    }
    return without_dead_nodes(rewriter.finish());
  }

 private:
  void consider(NodeId node) {
    const auto inputs = graph_.inputs(node);
    const int64_t group = repeats_in(inputs[kKeyInput]);
    if (group == 1 || repeats_in(inputs[kValueInput]) != group) return;
    std::unordered_map<NodeId, ValueId> ways;
    if (graph_.op(node).as<AttentionGrads>() != nullptr) {
      for (const size_t at : {kKeyInput, kValueInput}) {
        if (!find_way_to_sum(graph_.result(node) + at, group, ways)) return;
      }
    }
    gradient_of_.merge(ways);
    group_sizes_.emplace(node, group);
  }

  // How many times in a row each head of a [B,H,S,E] is there.
  int64_t repeats_in(ValueId heads) const {
    const ValueId repeated = before<Reshape, Cast>(graph_, heads);
    if (graph_.op_of(repeated).as<Broadcast>() == nullptr) return 1;
    const Dims &shape = graph_.type(heads).shape, &wide = graph_.type(repeated).shape,
               &narrow = graph_.type(operands_of(graph_, repeated)[0]).shape;
    if (wide.rank() != narrow.rank() || product(wide) == 0) return 1;
    const int64_t axis = std::ranges::mismatch(wide, narrow).in1 - wide.begin();
    const bool repeats_heads =
        axis < wide.rank() && product(narrow) * wide[axis] == product(wide) &&
        elements_after(wide, axis) == elements_after(shape, 1) && shape[1] % wide[axis] == 0;
    return repeats_heads ? wide[axis] : 1;
  }

  // The heads before they were repeated, with the casts that followed.
  Value unrepeated(ValueId heads, Rewriter& rewriter) const {
    heads = before<Reshape>(graph_, heads);
    const ValueId operand = operands_of(graph_, heads)[0];
    if (graph_.op_of(heads).as<Cast>() == nullptr)
      return {rewriter.graph(), rewriter.mapped(operand)};
    return cast(unrepeated(operand, rewriter), graph_.type(heads).dtype);
  }

  // Whether nothing reads these gradients [B,S,H,E] but a sum over each group of heads, seen as
  // [B,G,R,S,E]. It adds the sum, and the views and casts before it, to `ways`.
  bool find_way_to_sum(ValueId grads, int64_t group,
                       std::unordered_map<NodeId, ValueId>& ways) const {
    if (uses_[grads] == 0) return true;
    const Dims &shape = graph_.type(grads).shape, dense = row_major_strides(shape);
    const Dims grouped{shape[0], shape[2] / group, group, shape[1], shape[3]};
    const Dims strides{dense[0], group * dense[2], dense[2], dense[1], 1};
    Access access{grads, dense};
    // A value whose one use is as an output has no reader after its producer.
    for (ValueId value = grads;
         uses_[value] == 1 && last_readers_[value] > graph_.producer(value);) {
      const NodeId reader = last_readers_[value];
      const Op& op = graph_.op(reader);
      const Type& type = graph_.type(value);
      ways.emplace(reader, grads);
      if (const auto* sum = op.as<Sum>()) {
        if (sum->axes != Dims{2} || type.shape != grouped) return false;
        for (int64_t axis = 0; axis < grouped.rank(); ++axis) {
          if (grouped[axis] != 1 && access.strides[axis] != strides[axis]) return false;
        }
        return true;
      }
      value = graph_.result(reader);
      if (!is_floating(graph_.type(value).dtype) || !follow(op, type, access)) return false;
    }
    return false;
  }

  const Graph& graph_;
  std::vector<uint32_t> uses_;
  std::vector<NodeId> last_readers_;
  std::unordered_map<NodeId, int64_t> group_sizes_;  // Of each attention that is rewritten.
  // For each sum over a group, and each node on the way to it, the gradients that it comes from.
  std::unordered_map<NodeId, ValueId> gradient_of_;
};

}  // namespace

void share_key_heads(Plan& plan) {
  if (!has_any_of<Attention, AttentionGrads>(plan.graph)) return;
  const KeyHeadSharer sharer(plan.graph);
  if (sharer.has_work()) plan.graph = sharer.rewrite();
}

}  // namespace markstep::cpu
