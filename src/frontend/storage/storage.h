// A device tensor is a plain TensorImpl, with eager's sizes, strides and offset. Its lazy state
// belongs to its storage, so aliases always agree and a view costs nothing.
#pragma once

#include "frontend/storage/storage_view.h"
#include "runtime/device.h"
#include "runtime/host_tensor.h"

namespace markstep::frontend {

c10::Allocator* device_allocator();

// Uninitialised, and taking no memory until it is written.
c10::Storage new_storage(int device_index, int64_t bytes);
at::Tensor new_tensor(int device_index, const Geometry& geometry);
// Keeps the bytes that it has.
void grow_storage(const c10::Storage& storage, int64_t bytes);

void require_on_device(const at::Tensor& tensor);
Device& device_of(const c10::Storage& storage);
StorageRef storage_ref(const c10::Storage& storage);
// As `read_view`, but the tensor may be empty.
Value read_tensor(Trace& trace, const at::Tensor& tensor);

// The storage's bytes on the host, once they are computed. They must not be changed.
c10::Storage fetch_storage(const c10::Storage& storage);
// The same, but only the bytes that these views see need be set, so the cost follows their size.
c10::Storage fetch_storage(const c10::Storage& storage, std::span<const Geometry> views);
// Gives the storage a copy of the host's bytes, as a value of this type.
void upload_storage(const c10::Storage& storage, const Type& type, const void* bytes);

// Sharing with the host, for DLPack. The host may write at any time, so each op reads such a
// storage anew, and an op that writes it waits for its result. Gives the host's side: `host`, or
// else a copy.
c10::Storage share_storage(const c10::Storage& storage, DType dtype, c10::Storage host = {});
// Ends every op that may have written.
void publish_shared_storages();

}  // namespace markstep::frontend
