// Storages that share memory: with the host, for NumPy and other processes, or with a snapshot.
#include <torch/library.h>

#include "frontend/device/execution_ban.h"
#include "frontend/device/watch.h"
#include "frontend/registration.h"
#include "frontend/storage/buffer_bytes.h"
#include "frontend/storage/storage.h"

namespace markstep::frontend {
namespace {

// With `fixes_size` the storage can never grow again, as a CPU tensor's cannot after `numpy()`.
at::Tensor host_alias(const at::Tensor& tensor, bool fixes_size) {
  require_on_device(tensor);
  require_readable(tensor.storage());
  note_location("numpy");
  if (fixes_size) tensor.storage().unsafeGetStorageImpl()->set_resizable(false);
  return alias_on_host(tensor);
}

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

// A device tensor that reads the host's memory in place, or none if kernels could not. The caller
// keeps that memory alive and unchanged until the tensor is dead and the device has finished.
std::optional<at::Tensor> borrow_from_host(const at::Tensor& tensor, int64_t device_index) {
  Geometry geometry = geometry_of(tensor);
  geometry.offset = 0;
  const auto bytes = static_cast<int64_t>(tensor.nbytes());
  if (!tensor.is_cpu() || !geometry.covers(bytes)) return std::nullopt;
  auto* data = static_cast<std::byte*>(const_cast<void*>(tensor.const_data_ptr()));
  if (data == nullptr || reinterpret_cast<uintptr_t>(data) % kAlignment != 0) return std::nullopt;
  auto buffer =
      std::make_shared<Buffer>(geometry.storage_type(), Memory(data, [](std::byte* /*lent*/) {}));
  buffer->is_aliased = true;
  at::Tensor borrowed = new_tensor(static_cast<int>(device_index), geometry);
  assign_storage(borrowed.storage(), std::move(buffer));
  return borrowed;
}

// An uninitialised CPU tensor like a dense one, in the engine's cached memory.
at::Tensor empty_on_host(const at::Tensor& like) {
  MS_REQUIRE(like.is_non_overlapping_and_dense(), "sizes {} and strides {} are not dense",
             Dims(like.sizes()), Dims(like.strides()));
  const Geometry geometry{from_torch(like.scalar_type()), Dims(like.sizes()), Dims(like.strides())};
  return tensor_on(resizable_storage(allocate(geometry.end_byte()), geometry.end_byte()), geometry);
}

// The indices of the copies from the host that have been written since, even behind autograd's
// back.
std::vector<int64_t> find_overwritten(at::TensorList copies) {
  std::vector<int64_t> indices;
  for (int64_t index = 0; index < std::ssize(copies); ++index) {
    if (was_overwritten(copies[index].storage())) indices.push_back(index);
  }
  return indices;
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
  ours.def("_alias_on_host", host_alias);
  ours.def("_is_shared_with_host",
           [](const at::Tensor& tensor) { return is_shared_with_host(tensor.storage()); });
  ours.def("_borrow_from_host", borrow_from_host);
  ours.def("_empty_on_host", empty_on_host);
  ours.def("_find_overwritten", find_overwritten);
  // These look at storages, which the dispatcher would copy to resolve a conjugate or negative bit.
  for (const auto key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    for (const char* name : {"_alias_on_host", "_is_shared_with_host", "_find_overwritten"})
      library("markstep", key).impl(name, torch::CppFunction::makeFallthrough());
  }
  ours.def("_share_with_host", share_with_host);
  ours.def("_share_with_device", share_with_device);
  ours.def("_snapshot", snapshot);
}

}  // namespace markstep::frontend
