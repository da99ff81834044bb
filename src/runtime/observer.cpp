#include "runtime/observer.h"

#include "graph/print.h"

namespace markstep {
namespace {

std::atomic<const Observer*> chosen_observer = nullptr;

int64_t total_bytes(const std::vector<BufferPtr>& buffers) {
  int64_t total = 0;
  for (const BufferPtr& buffer : buffers) total += buffer->type.bytes();
  return total;
}

}  // namespace

void set_observer(const Observer* observer) { chosen_observer = observer; }
const Observer* observer() { return chosen_observer; }

std::string to_string(const Graph& graph, const NodePlaces& places) {
  std::string lines;
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    lines += print_node(graph, node);
    if (const PlacePtr place = places.of(graph.origin(node))) {
      std::string remark = text("  # {}{} at {}", place->scope, place->op, place->source);
      std::ranges::replace_if(remark, [](unsigned char letter) { return letter < ' '; }, ' ');
      lines += remark;
    }
    lines += '\n';
  }
  return lines + print_outputs(graph) + "\n";
}

Submission describe(const Graph& graph, const Job& job, bool was_compiled, bool with_text) {
  return {with_text ? to_string(graph, job.places) : "",
          graph.hash(),
          std::ssize(job.inputs),
          std::ssize(job.outputs),
          total_bytes(job.inputs),
          total_bytes(job.outputs),
          job.program ? job.program->footprint() : Program::Footprint{},
          was_compiled,
          job.is_eager};
}

}  // namespace markstep
