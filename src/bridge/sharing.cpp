// Tensors whose memory both the host and the device may write, for DLPack.
#include <torch/library.h>

#include "bridge/registration.h"
#include "bridge/storage.h"

namespace markstep::bridge {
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

}  // namespace

void register_sharing() {
  torch::Library& ours = own_library();
  ours.def("_share_with_host", share_with_host);
  ours.def("_share_with_device", share_with_device);
}

}  // namespace markstep::bridge
