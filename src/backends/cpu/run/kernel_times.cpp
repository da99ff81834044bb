#include "backends/cpu/run/kernel_times.h"

#include <map>

#include "backends/cpu/emit/implementation.h"
#include "support/fork.h"

namespace markstep::cpu {
namespace {

struct Totals {
  LeafMutex mutex;
  std::map<std::string, KernelCost> by_name;
};

Totals& totals() {
  static auto* const kTotals = new Totals;
  return *kTotals;
}

std::string shape_of(const Graph& graph, ValueId value) {
  return to_string(graph.type(value).shape);
}

// A long loop is named after its last nodes.
std::string loop_name(const Graph& graph, std::span<const NodeId> nodes) {
  constexpr size_t kMostNames = 4;
  std::vector<std::string> names;
  for (const NodeId node : nodes.last(std::min(nodes.size(), kMostNames))) {
    names.push_back(graph.op(node).name());
  }
  const size_t hidden = nodes.size() - names.size();
  return (hidden == 0 ? "" : text("{} ops+", hidden)) + joined(names, "+");
}

}  // namespace

int64_t bytes_of(const Plan& plan, const FusedKernel& kernel) {
  int64_t total = 0;
  for (const auto* values : {&kernel.reads, &kernel.writes}) {
    for (const ValueId value : *values) total += plan.graph.type(value).bytes();
  }
  return total;
}

int64_t multiplications_of(const Plan& plan, const FusedKernel& kernel) {
  const std::optional<NodeId> core = kernel.core;
  if (!core) return 0;
  const Op& op = plan.graph.op(*core);
  const auto& count = Implementations::of(op).multiplications;
  return count ? count(op, {plan, *core}) : 0;
}

KernelCost cost_of(const Plan& plan, const FusedKernel& kernel) {
  const Graph& graph = plan.graph;
  KernelCost cost{.name = "", .bytes = static_cast<double>(bytes_of(plan, kernel)), .calls = 1};
  if (!kernel.core) {
    const NodeId last = kernel.loop.back();
    const ValueId visited =
        graph.op(last).is(kReduction) ? graph.inputs(last)[0] : graph.result(last);
    cost.name = text("{} {}", loop_name(graph, kernel.loop), shape_of(graph, visited));
    return cost;
  }
  const Op& op = graph.op(*kernel.core);
  const auto inputs = graph.inputs(*kernel.core);
  cost.name = text("{} {}->{}{}", op.name(), inputs.empty() ? "" : shape_of(graph, inputs[0]),
                   shape_of(graph, graph.result(*kernel.core)), op.attributes());
  size_t before = 0;
  for (const FusedKernel::Prologue& prologue : kernel.prologues) before += prologue.nodes.size();
  if (before != 0) cost.name += text(", {} ops before", before);
  if (!kernel.loop.empty()) cost.name += text(", {} ops after", kernel.loop.size());
  cost.flops = 2 * static_cast<double>(multiplications_of(plan, kernel));
  return cost;
}

KernelCost cost_of(const Plan& plan, std::span<const FusedKernel> sweep) {
  KernelCost largest, all{.name = "", .calls = 1};
  for (const FusedKernel& kernel : sweep) {
    const KernelCost each = cost_of(plan, kernel);
    if (each.bytes >= largest.bytes) largest = each;
    all.flops += each.flops;
    all.bytes += each.bytes;
  }
  const bool has_core =
      std::ranges::any_of(sweep, [](const FusedKernel& each) { return each.core.has_value(); });
  all.name = largest.name;
  if (sweep.size() > 1)
    all.name += text(" and {} more {}", sweep.size() - 1, has_core ? "kernels" : "loops");
  return all;
}

KernelTimer::~KernelTimer() {
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start_;
  const std::lock_guard lock(totals().mutex);
  KernelCost& total =
      totals().by_name.try_emplace(cost_.name, KernelCost{cost_.name}).first->second;
  total.flops += cost_.flops;
  total.bytes += cost_.bytes;
  total.seconds += took.count();
  ++total.calls;
}

std::vector<KernelCost> take_kernel_times() {
  const std::lock_guard lock(totals().mutex);
  std::vector<KernelCost> all;
  for (auto& [name, total] : std::exchange(totals().by_name, {})) all.push_back(std::move(total));
  return all;
}

}  // namespace markstep::cpu
