#include "backends/cpu/passes/unalias.h"

#include "backends/cpu/emit/implementation.h"
#include "ir/ops/movement.h"
#include "ir/rewriter.h"

namespace markstep::cpu {
namespace {

// Copying a smaller tensor whole costs less than one more kernel.
constexpr int64_t kLeastWrittenBytes = int64_t{16} << 10;

// Pairs of a node and the index of an operand that is to be copied, in order.
std::vector<std::pair<NodeId, size_t>> find_aliased_operands(const Graph& graph) {
  std::vector<std::pair<NodeId, size_t>> found;
  std::vector<ValueId> roots(graph.value_count());
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    const Op& op = graph.op(node);
    const auto inputs = graph.inputs(node);
    for (const ValueId result : graph.results(node))
      roots[result] = op.is(kView) ? roots[inputs[0]] : result;
    if (!is_computed(op) || op.is(kElementwise)) continue;
    const Implementation* implementation = Implementations::find(op);
    if (implementation == nullptr || !implementation->overwrites) continue;
    const std::vector<int> targets = implementation->overwrites(op);
    for (size_t operand = 0; operand < inputs.size(); ++operand) {
      const auto is_small_part_of = [&](int target) {
        const int64_t bytes = graph.type(inputs[target]).bytes();
        return roots[inputs[target]] == roots[inputs[operand]] && bytes >= kLeastWrittenBytes &&
               2 * graph.type(inputs[operand]).bytes() <= bytes;
      };
      if (std::ranges::any_of(targets, is_small_part_of)) found.emplace_back(node, operand);
    }
  }
  return found;
}

}  // namespace

void unalias_operands(Plan& plan) {
  const std::vector<std::pair<NodeId, size_t>> aliased = find_aliased_operands(plan.graph);
  if (aliased.empty()) return;
  Rewriter rewriter(plan.graph);
  auto next = aliased.begin();
  for (NodeId node = 0; node < plan.graph.node_count(); ++node) {
    Rewriter::Ids inputs = rewriter.inputs(node);
    for (; next != aliased.end() && next->first == node; ++next) {
      ValueId& operand = inputs[next->second];
      operand = emit(Copy{}, {Value(rewriter.graph(), operand)}).id();
    }
    rewriter.copy(node, inputs);
  }
  plan.graph = rewriter.finish();
}

}  // namespace markstep::cpu
