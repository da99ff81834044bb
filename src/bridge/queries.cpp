#include <torch/library.h>

#include "bridge/registration.h"
#include "bridge/storage.h"
#include "graph/print.h"
#include "graph/rewriter.h"

namespace markstep::bridge {
namespace {

Device& owner(const at::Tensor& tensor) {
  MS_REQUIRE(tensor.is_xla(), "expected a tensor on the xla device, not on {}",
             tensor.device().str());
  return device_of(tensor.storage());
}

bool is_pending(const at::Tensor& tensor) {
  bool pending = false;
  owner(tensor).record([&](Trace& /*locked*/) {
    pending = storage_ref(tensor.storage()).contents->pending != kNoValue;
  });
  return pending;
}

bool is_spoiled(const at::Tensor& tensor) {
  return owner(tensor).is_spoiled(*storage_ref(tensor.storage()).contents);
}

at::Tensor share_with_host(const at::Tensor& tensor) {
  owner(tensor);
  const Geometry geometry = geometry_of(tensor);
  return tensor_on(share_storage(tensor.storage(), geometry.dtype), geometry);
}

at::Tensor share_with_device(const at::Tensor& tensor, int64_t device_index) {
  MS_REQUIRE(tensor.is_cpu(), "the xla device can share the CPU's memory, not that of {}",
             tensor.device().str());
  const Geometry geometry = geometry_of(tensor);
  const c10::Storage storage =
      new_storage(static_cast<int>(device_index), static_cast<int64_t>(tensor.storage().nbytes()));
  share_storage(storage, geometry.dtype, tensor.storage());
  return tensor_on(storage, geometry);
}

// The recorded work that the tensors' storages depend on.
std::string pending_graph(at::TensorList tensors) {
  Graph graph;
  NodePlaces places;
  if (tensors.empty()) return to_string(graph);
  Device& device = owner(tensors[0]);
  device.record([&](Trace& trace) {
    graph = trace.graph();
    places = trace.places();
    for (const at::Tensor& tensor : tensors) {
      MS_REQUIRE(&owner(tensor) == &device, "the tensors of one graph must be on one device");
      const ValueId pending = storage_ref(tensor.storage()).contents->pending;
      if (pending != kNoValue) graph.add_output({pending});
    }
  });
  return to_string(without_dead_nodes(graph), places);
}

}  // namespace

void register_queries() {
  torch::Library& ours = own_library();
  ours.def("_is_pending", is_pending);
  ours.def("_is_spoiled", is_spoiled);
  ours.def("_share_with_host", share_with_host);
  ours.def("_share_with_device", share_with_device);
  ours.def("_pending_graph", pending_graph);
}

}  // namespace markstep::bridge
