#include "runtime/observer.h"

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

Submission describe(const Graph& graph, const Job& job, bool was_compiled, bool with_text) {
  return {with_text ? to_string(graph, job.locations) : "",
          graph.hash(),
          std::ssize(job.inputs),
          std::ssize(job.outputs),
          total_bytes(job.inputs),
          total_bytes(job.outputs),
          job.compiled->program ? job.compiled->program->footprint() : Program::Footprint{},
          was_compiled,
          job.is_eager};
}

}  // namespace markstep
