// Storages that share memory: with the host, for DLPack and other processes, or with a snapshot.
#include <torch/library.h>

#include "frontend/registration.h"
#include "frontend/storage/storage.h"

namespace markstep::frontend {
namespace {

at::Tensor share_with_host(const at::Tensor& tensor) {
  require_on_device(tensor);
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

// The tensor as it is now, on a storage that later writes do not reach. It copies and records
// nothing: a buffer is not donated while a second storage holds it.
at::Tensor snapshot(const at::Tensor& tensor) {
  require_on_device(tensor);
  const c10::Storage& storage = tensor.storage();
  const c10::Storage frozen =
      new_storage(tensor.device().index(), static_cast<int64_t>(storage.nbytes()));
  device_of(storage).record([&](Trace& trace) {
    StorageState& from = *storage_ref(storage).contents;
    StorageState& to = *storage_ref(frozen).contents;
    trace.assign(to, from.buffer);
    if (from.pending != kNoValue) trace.write(to, trace.read(from));
  });
  return tensor_on(frozen, geometry_of(tensor));
}

}  // namespace

void register_sharing() {
  torch::Library& ours = own_library();
  ours.def("_share_with_host", share_with_host);
  ours.def("_share_with_device", share_with_device);
  ours.def("_snapshot", snapshot);
}

}  // namespace markstep::frontend
