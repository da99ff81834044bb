#include "runtime/node_locations.h"

#include "ir/print.h"

namespace markstep {

std::string to_string(const Graph& graph, const NodeLocations& locations) {
  std::string lines;
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    lines += print_node(graph, node);
    if (const SourceLocationPtr place = locations.of(graph.origin(node))) {
      std::string remark = text("  # {}{} at {}", place->scope, place->op, place->source);
      std::ranges::replace_if(remark, [](unsigned char letter) { return letter < ' '; }, ' ');
      lines += remark;
    }
    lines += '\n';
  }
  return lines + print_outputs(graph) + "\n";
}

}  // namespace markstep
