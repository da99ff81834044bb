#include "backends/cpu/passes/in_place.h"

#include "backends/cpu/emit/implementation.h"
#include "backends/cpu/passes/iteration.h"

namespace markstep::cpu {
namespace {

void find_core_overwrites(const Plan& plan, FusedKernel& kernel, NodeId node) {
  const Graph& graph = plan.graph;
  const Implementation& implementation = Implementations::of(graph.op(node));
  if (!implementation.overwrites) return;
  const auto inputs = graph.inputs(node);
  ValueId result = graph.result(node);
  for (const int input : implementation.overwrites(graph.op(node))) {
    const Access& access = plan.accesses[inputs[input]];
    const Type& type = graph.type(result);
    const auto shares_root = [&](ValueId other) { return plan.root(other) == access.root; };
    if (graph.type(access.root).bytes() == type.bytes() && access.shifts.empty() &&
        graph.type(inputs[input]).shape == type.shape &&
        same_strides(type.shape, access.strides, type.strides()) &&
        std::ranges::count_if(inputs, shares_root) == 1) {
      kernel.overwrites.push_back({result, access.root});
    }
    ++result;
  }
}

// The reads of which the kernel needs each element only while it computes that element.
std::vector<ValueId> read_in_order(const Plan& plan, const FusedKernel& kernel) {
  std::vector<ValueId> reads = kernel.reads;
  kernel.for_each_node([&](NodeId node) {
    const bool is_in_loop = std::ranges::binary_search(kernel.loop, node);
    const auto iteration =
        is_in_loop ? std::optional<Iteration>(std::in_place, plan, node) : std::nullopt;
    for (const ValueId input : plan.graph.inputs(node)) {
      if (!iteration || !iteration->covers_root(input)) std::erase(reads, plan.root(input));
    }
  });
  return reads;
}

// A matmul's or convolution's result that only its epilogue reads needs no memory of its own. It
// passes through the memory of one of the epilogue's results.
void stage_core_result(const Plan& plan, FusedKernel& kernel, ValueId result) {
  const auto host = std::ranges::find_if(kernel.writes, [&](ValueId value) {
    return plan.graph.op_of(value).is(kElementwise) &&
           plan.graph.type(value).dtype == plan.graph.type(result).dtype &&
           plan.whole(value) == value;
  });
  if (host == kernel.writes.end()) return;
  kernel.staged = {*host, result};
  std::erase(kernel.writes, result);
}

void find_kernel_overwrites(const Plan& plan, FusedKernel& kernel,
                            const std::vector<bool>& is_needed) {
  const Graph& graph = plan.graph;
  if (kernel.core && kernel.loop.empty()) return find_core_overwrites(plan, kernel, *kernel.core);
  if (kernel.core && !is_needed[graph.result(*kernel.core)]) {
    stage_core_result(plan, kernel, graph.result(*kernel.core));
  }
  const std::vector<ValueId> reads = read_in_order(plan, kernel);
  for (const ValueId written : kernel.writes) {
    if (!graph.op_of(written).is(kElementwise) ||
        (kernel.staged && kernel.staged->written == written)) {
      continue;
    }
    for (const ValueId read : reads) {
      if (graph.type(read).bytes() == graph.type(written).bytes())
        kernel.overwrites.push_back({written, read});
    }
  }
}

}  // namespace

void find_overwrites(Plan& plan) {
  std::vector<bool> is_needed(plan.graph.value_count());
  for (const Output& output : plan.graph.outputs()) is_needed[plan.root(output.value)] = true;
  for (const FusedKernel& kernel : plan.kernels) {
    for (const ValueId value : kernel.reads) is_needed[value] = true;
  }
  for (FusedKernel& kernel : plan.kernels) find_kernel_overwrites(plan, kernel, is_needed);
}

}  // namespace markstep::cpu
