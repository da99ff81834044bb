#include "backends/cpu/emit/loop_builder.h"

#include <algorithm>

#include "backends/cpu/passes/iteration.h"
#include "ir/ops/reductions.h"
#include "support/environment.h"

namespace markstep::cpu {
namespace {

using kernels::LoopSpec;

// Whether the function's result, which the loop computes in its held dtype, may not fit `dtype`.
bool needs_narrowing(Function function, DType dtype) {
  if (dtype == DType::kBool || kernels::held_dtype(dtype) == dtype) return false;
  return is_integer(dtype) ? function != Function::kWhere : !is_exact_on_floats(function);
}

class LoopBuilder {
 public:
  LoopBuilder(const Plan& plan, std::span<const NodeId> nodes, int64_t width)
      : plan_(plan), graph_(plan.graph), count_(Iteration(plan, nodes[0]).count()) {
    bool fits = cuts_.add(width);
    for (const NodeId node : nodes) {
      const Iteration iteration(plan, node);
      for (const ValueId input : graph_.inputs(node)) fits &= cuts_.add(iteration.walk(input));
      fits &= cuts_.add(iteration.walk(graph_.result(node)));
    }
    MS_INVARIANT(fits, "the nodes of a loop share no shape");
    loop_.spec.shape = cuts_.shape(count_);
    static const bool kAllowsMachineCode = environment::kMachineCode.enabled();
    loop_.spec.allows_machine_code = kAllowsMachineCode;
  }

  void add_node(NodeId node, std::span<const ValueId> writes) {
    const Iteration iteration(plan_, node);
    const Op& op = graph_.op(node);
    const ValueId result = graph_.result(node);
    decltype(LoopSpec::Value::arguments) arguments;
    for (const ValueId input : graph_.inputs(node)) arguments.push_back(value_of(input, iteration));
    if (op.is(kReduction)) {
      const auto kind =
          op.as<Sum>() ? LoopSpec::Result::Kind::kSum : LoopSpec::Result::Kind::kMoments;
      loop_.spec.results.push_back({kind, arguments[0], static_cast<int>(loop_.operands.size())});
      for (const ValueId each : graph_.results(node)) add_operand(each, iteration);
      return;
    }
    using enum LoopSpec::Value::Kind;
    const DType dtype = graph_.type(result).dtype;
    const auto* apply = op.as<Apply>();
    if (apply != nullptr && needs_narrowing(apply->function, dtype)) {
      arguments = {find_or_add({kApply, kernels::held_dtype(dtype), arguments, apply->function})};
      apply = nullptr;
    }
    const bool is_stored = std::ranges::count(writes, result) != 0;
    const int value = find_or_add(
        {apply ? kApply : kCast, dtype, std::move(arguments), apply ? apply->function : Function{}},
        is_stored);
    computed_.emplace_back(result, value);
    if (is_stored) {
      loop_.spec.results.push_back(
          {LoopSpec::Result::Kind::kStore, value, add_operand(result, iteration)});
    }
  }

  void add_overwrite(FusedKernel::Overwrite pair) {
    for (LoopSpec::Result& result : loop_.spec.results) {
      if (loop_.operands[result.operand] != pair.written) continue;
      for (const auto& [operand, value] : loads_) {
        if (plan_.root(loop_.operands[operand]) == pair.read) result.overwrites = value;
      }
    }
  }

  LoopDescription finish() { return std::move(loop_); }

 private:
  bool stores(int value) const {
    return std::ranges::any_of(loop_.spec.results, [&](const LoopSpec::Result& result) {
      return result.kind == LoopSpec::Result::Kind::kStore && result.value == value;
    });
  }

  // Equal constants are loaded once. Their hashes are compared too, since those tell 0 from -0.
  bool are_same(ValueId root, ValueId other) const {
    const Op& op = graph_.op_of(root);
    return root == other || (op.as<Constant>() != nullptr &&
                             op.hash() == graph_.op_of(other).hash() && op == graph_.op_of(other));
  }

  int add_value(LoopSpec::Value value) {
    loop_.spec.values.push_back(std::move(value));
    return static_cast<int>(loop_.spec.values.size()) - 1;
  }

  // Expressions that were written or recomputed apart often meet in one loop, and share a value.
  // A value is stored at most once, though.
  int find_or_add(LoopSpec::Value wanted, bool is_stored = false) {
    const std::vector<LoopSpec::Value>& values = loop_.spec.values;
    const auto found = static_cast<int>(std::ranges::find(values, wanted) - values.begin());
    const bool is_new = found == std::ssize(values) || (is_stored && stores(found));
    return is_new ? add_value(std::move(wanted)) : found;
  }

  int add_operand(ValueId value, const Iteration& iteration) {
    loop_.operands.push_back(value);
    loop_.spec.operands.push_back(
        {graph_.type(value).dtype, cuts_.strides(iteration.walk(value), count_)});
    return static_cast<int>(loop_.operands.size()) - 1;
  }

  int value_of(ValueId input, const Iteration& iteration) {
    const Access& access = plan_.accesses[input];
    for (const auto& [root, value] : computed_) {
      if (root == access.root) return value;
    }
    for (const auto& [operand, value] : loads_) {
      const Access& loaded = plan_.accesses[loop_.operands[operand]];
      if (are_same(loaded.root, access.root) && loaded.shifts == access.shifts &&
          loop_.spec.operands[operand].strides == cuts_.strides(iteration.walk(input), count_)) {
        return value;
      }
    }
    const int operand = add_operand(input, iteration);
    const int value =
        add_value({LoopSpec::Value::Kind::kLoad, graph_.type(input).dtype, {operand}});
    loads_.emplace_back(operand, value);
    return value;
  }

  const Plan& plan_;
  const Graph& graph_;
  int64_t count_;
  Cuts cuts_;
  LoopDescription loop_;
  std::vector<std::pair<ValueId, int>> computed_;
  std::vector<std::pair<int, int>> loads_;  // Each load's operand, and its value.
};

}  // namespace

LoopDescription describe_loop(const Plan& plan, std::span<const NodeId> nodes,
                              std::span<const ValueId> writes,
                              std::span<const FusedKernel::Overwrite> overwrites, int64_t width) {
  LoopBuilder builder(plan, nodes, width);
  for (const NodeId node : nodes) builder.add_node(node, writes);
  for (const FusedKernel::Overwrite pair : overwrites) builder.add_overwrite(pair);
  return builder.finish();
}

}  // namespace markstep::cpu
