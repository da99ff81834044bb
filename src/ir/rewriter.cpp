#include "ir/rewriter.h"

namespace markstep {

Graph without_dead_nodes(Graph graph) {
  std::vector<bool> live(graph.node_count());
  for (const Output& output : graph.outputs()) live[graph.producer(output.value)] = true;
  for (NodeId node = graph.node_count(); node-- > 0;) {
    // An op that may raise runs even if its result is dropped, as in eager.
    if (graph.op(node).is(kFallible)) live[node] = true;
    if (!live[node]) continue;
    for (const ValueId input : graph.inputs(node)) live[graph.producer(input)] = true;
  }
  graph.keep_only(live);
  return graph;
}

}  // namespace markstep
