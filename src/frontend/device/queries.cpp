// What the Python layer asks about tensors.
#include <torch/library.h>

#include "frontend/registration.h"
#include "frontend/storage/storage.h"
#include "ir/print.h"
#include "ir/rewriter.h"

namespace markstep::frontend {
namespace {

Device& owner(const at::Tensor& tensor) {
  require_on_device(tensor);
  return device_of(tensor.storage());
}

bool is_pending(const at::Tensor& tensor) {
  bool pending = false;
  owner(tensor).record([&](Trace& /*locked*/) {
    pending = storage_ref(tensor.storage()).contents->pending != kNoValue;
  });
  return pending;
}

bool is_poisoned(const at::Tensor& tensor) {
  return owner(tensor).is_poisoned(*storage_ref(tensor.storage()).contents);
}

// The recorded work that the tensors' storages depend on.
std::string pending_graph(at::TensorList tensors) {
  Graph graph;
  NodeLocations locations;
  if (tensors.empty()) return to_string(graph);
  Device& device = owner(tensors[0]);
  device.record([&](Trace& trace) {
    graph = trace.graph();
    locations = trace.locations();
    for (const at::Tensor& tensor : tensors) {
      MS_REQUIRE(&owner(tensor) == &device, "the tensors of one graph must be on one device");
      const ValueId pending = storage_ref(tensor.storage()).contents->pending;
      if (pending != kNoValue) graph.add_output({pending});
    }
  });
  return to_string(without_dead_nodes(graph), locations);
}

}  // namespace

void register_queries() {
  torch::Library& ours = own_library();
  ours.def("_is_pending", is_pending);
  ours.def("_is_poisoned", is_poisoned);
  ours.def("_pending_graph", pending_graph);
}

}  // namespace markstep::frontend
