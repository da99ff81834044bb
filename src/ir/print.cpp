#include "ir/print.h"

namespace markstep {

std::string print_node(const Graph& graph, NodeId node) {
  std::vector<std::string> results, inputs;
  for (const ValueId result : graph.results(node)) {
    results.push_back(text("%{}: {}", result, graph.type(result)));
  }
  for (const ValueId input : graph.inputs(node)) inputs.push_back(text("%{}", input));
  const Op& op = graph.op(node);
  return text("{} = {}{}{}", joined(results, ", "), op.name(),
              inputs.empty() ? "" : text("({})", joined(inputs, ", ")), op.attributes());
}

std::string print_outputs(const Graph& graph) {
  std::vector<std::string> outputs;
  for (const Output& output : graph.outputs()) {
    outputs.push_back(output.replaces < 0
                          ? text("%{}", output.value)
                          : text("%{} over input {}", output.value, output.replaces));
  }
  return text("return {}", joined(outputs, ", "));
}

std::string to_string(const Graph& graph) {
  std::string lines;
  for (NodeId node = 0; node < graph.node_count(); ++node) lines += print_node(graph, node) + "\n";
  return lines + print_outputs(graph) + "\n";
}

}  // namespace markstep
