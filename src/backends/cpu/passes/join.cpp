#include "backends/cpu/passes/join.h"

#include "backends/cpu/passes/iteration.h"
#include "ir/ops/movement.h"

namespace markstep::cpu {
namespace {

// Shorter runs cost a loop more to scatter than a copy costs.
constexpr int64_t kLeastRun = 8;

bool has_long_runs(const Type& part, const Dims& strides) {
  const Walk walk(part.shape, part.layout.order(part.rank()), strides);
  return walk.is_straight() ||
         (walk.runs[0].stride == 1 && walk.runs[1].cut >= kLeastRun && walk.runs.size() == 2);
}

}  // namespace

void join_in_place(Plan& plan) {
  const Graph& graph = plan.graph;
  const std::vector<uint32_t> uses = use_counts(graph);
  // An output has a buffer of its own, which may hold an old value until the last moment.
  std::vector<bool> is_output(graph.value_count());
  for (const Output& output : graph.outputs()) is_output[plan.root(output.value)] = true;
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    const auto* concat = graph.op(node).as<Concat>();
    const ValueId whole = graph.result(node);
    if (concat == nullptr || is_output[whole]) continue;
    const Dims strides = graph.type(whole).strides();
    int64_t offset = 0;
    for (const ValueId input : graph.inputs(node)) {
      const Type& type = graph.type(input);
      if (uses[input] == 1 && graph.op_of(input).is(kElementwise) &&
          is_loop_node(graph, graph.producer(input)) && has_long_runs(type, strides)) {
        plan.parts[input] = {whole, offset};
        plan.accesses[input].strides = strides;
      }
      offset += type.shape[concat->axis] * strides[concat->axis] * size_of(type.dtype);
    }
  }
}

}  // namespace markstep::cpu
