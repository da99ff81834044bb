#include "ir/verify.h"

#include "ir/print.h"

namespace markstep {

void verify(const Graph& graph) {
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    for (const ValueId input : graph.inputs(node)) {
      MS_INVARIANT(input < graph.result(node), "%{} is used before it is defined, in {}", input,
                   print_node(graph, node));
    }
    const Types expected = graph.infer(graph.op(node), graph.inputs(node));
    const auto [first, last] = graph.results(node);
    MS_INVARIANT(expected.size() == last - first, "{} should have {} results",
                 print_node(graph, node), expected.size());
    for (ValueId result = first; result < last; ++result) {
      const Type &found = graph.type(result), &wanted = expected[result - first];
      MS_INVARIANT(found.dtype == wanted.dtype && found.shape == wanted.shape, "{} should give {}",
                   print_node(graph, node), wanted);
    }
  }
  for (const Output& output : graph.outputs()) {
    MS_INVARIANT(output.value < graph.value_count(), "the output %{} is undefined", output.value);
  }
}

}  // namespace markstep
