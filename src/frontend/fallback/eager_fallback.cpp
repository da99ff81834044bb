#include "frontend/fallback/eager_fallback.h"

#include <ATen/core/class_type.h>
#include <ATen/core/function.h>

#include <cstring>

#include "frontend/device/execution_ban.h"
#include "frontend/device/refusals.h"
#include "frontend/sparse/sparse.h"
#include "frontend/storage/storage.h"
#include "runtime/devices.h"

namespace markstep::frontend {
namespace {

// The type of the value that a storage holds, given one tensor on it.
Type storage_type(const Geometry& geometry, const c10::Storage& storage) {
  const auto bytes = static_cast<int64_t>(storage.nbytes());
  if (geometry.covers(bytes)) return geometry.storage_type();
  const DType dtype = bytes % size_of(geometry.dtype) == 0 ? geometry.dtype : DType::kU8;
  return {dtype, {bytes / size_of(dtype)}};
}

// A resizable storage of the same size, of which only the stretches that the views span are copied.
c10::Storage writable_copy(const c10::Storage& storage, std::span<const Geometry> views) {
  const auto bytes = static_cast<int64_t>(storage.nbytes());
  c10::Storage copy = zeroed_storage(bytes);
  for (const Geometry& view : views) {
    const int64_t first = view.offset * size_of(view.dtype), end = std::min(view.end_byte(), bytes);
    if (first >= end) continue;
    std::memcpy(static_cast<std::byte*>(copy.mutable_data()) + first,
                static_cast<const std::byte*>(storage.data()) + first, end - first);
  }
  return copy;
}

bool have_same_bytes(const c10::Storage& a, const c10::Storage& b) {
  return a.nbytes() == b.nbytes() &&
         (a.nbytes() == 0 || std::memcmp(a.data(), b.data(), a.nbytes()) == 0);
}

// Writes only the tensor's own elements, since another thread may have written the rest of the
// storage meanwhile.
void write_back(const at::Tensor& tensor, const at::Tensor& host) {
  const c10::Storage& storage = tensor.storage();
  Geometry view = geometry_of(host);
  grow_storage(storage, static_cast<int64_t>(host.storage().nbytes()));
  if (view != geometry_of(tensor)) {
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(host.sizes(), host.strides(), view.offset);
    tensor._set_conj(view.is_conjugate);
  }
  if (view.numel() == 0) return;
  if (view.covers(static_cast<int64_t>(storage.nbytes())))
    return upload_storage(storage, view.storage_type(), host.const_data_ptr());
  // Elements that overlap in any other way than by a stride of 0 get equal values, which is safe.
  view = without_repeats(view);
  const Geometry dense = compacted(view);
  const c10::Storage staged = zeroed_storage(dense.end_byte());
  copy_elements(host, staged, dense);
  const c10::Storage piece = new_storage(tensor.device().index(), dense.end_byte());
  upload_storage(piece, dense.storage_type(), staged.data());
  device_of(storage).record([&](Trace& trace) {
    write_view(trace, storage_ref(storage), view, read_view(trace, storage_ref(piece), dense));
  });
}

void await_collective(const torch::jit::Stack& returns) {
  for (const c10::IValue& value : returns) {
    if (!value.isObject()) continue;
    if (auto* wait = value.toObject()->type()->findMethod("wait")) (*wait)({value});
  }
}

class EagerRun {
 public:
  explicit EagerRun(const CapturedCall& captured) : captured_(captured), traits_(captured.traits) {
    for (size_t index = 0; index < captured.tensors.size(); ++index) {
      const at::Tensor& tensor = captured.tensors[index];
      AtenOperand operand = captured.operands[index];
      operand.geometry.offset = tensor.storage_offset();
      // A view of a host tensor stays on the host.
      if (tensor.is_cpu() && tensor.dim() != 0)
        mirrors_.push_back({tensor.storage(), tensor.storage()});
      host_.push_back(tensor.is_xla() ? operand.on(mirror_of(tensor).host) : tensor);
    }
  }

  torch::jit::Stack run() {
    torch::jit::Stack returns;
    {
      const Span span("eager fallback", captured_.call.op.schema().name(), current_location());
      returns = captured_.run(host_);
      const PlainDispatch plain;
      if (traits_.is_collective) await_collective(returns);
    }
    for (size_t index = 0; index < host_.size(); ++index) {
      const at::Tensor& tensor = captured_.tensors[index];
      if (!tensor.is_xla()) continue;
      const Mirror& mirror = mirror_of(tensor);
      if (captured_.operands[index].is_written ||
          (mirror.original && !have_same_bytes(mirror.original, mirror.host))) {
        write_back(tensor, host_[index]);
      }
    }
    for (size_t index = 0; index < returns.size(); ++index) {
      if (index != 1 || !traits_.returns_host_tensor) move_to_device(returns[index]);
    }
    return returns;
  }

 private:
  // A device storage, and the host storage that the kernel sees in its place.
  struct Mirror {
    c10::Storage device, host;
    // What it held before, if the op may write it without saying so.
    c10::Storage original = {};
  };

  const Mirror& mirror_of(const at::Tensor& tensor) {
    const auto known = std::ranges::find_if(
        mirrors_, [&](const Mirror& each) { return each.device.is_alias_of(tensor.storage()); });
    return known != mirrors_.end() ? *known : mirrors_.emplace_back(fetch(tensor));
  }

  Mirror fetch(const at::Tensor& tensor) const {
    const c10::Storage& storage = tensor.storage();
    if (traits_.writes_later)
      return {storage, share_storage(storage, from_torch(tensor.scalar_type()))};
    // An op that is usually a node waits for our reasons, and not because of the user's program.
    if (!captured_.has_static_shapes) require_readable(storage);
    // PyTorch's own kernels read only what their tensors see, which may be one row.
    std::vector<Geometry> views;
    bool is_written = false;
    for (size_t index = 0; index < captured_.tensors.size(); ++index) {
      if (!captured_.tensors[index].is_alias_of(tensor)) continue;
      views.push_back(geometry_of(captured_.tensors[index]));
      is_written |= captured_.operands[index].is_written;
    }
    if (traits_.is_custom) views = {{DType::kU8, {static_cast<int64_t>(storage.nbytes())}, {1}}};
    const c10::Storage fetched = fetch_storage(storage, views);
    // A schema that was inferred from a C++ function declares none of its writes.
    if (traits_.is_custom && !captured_.call.op.hasTag(at::Tag::pt2_compliant_tag))
      return {storage, writable_copy(fetched, views), fetched};
    return {storage, is_written ? writable_copy(fetched, views) : fetched};
  }

  void move_to_device(c10::IValue& value) {
    if (value.isTensor()) {
      value = on_device(value.toTensor());
    } else if (value.isTensorList()) {
      c10::List<at::Tensor> list;
      for_each_tensor(value, [&](const at::Tensor& tensor) { list.push_back(on_device(tensor)); });
      value = std::move(list);
    }
  }

  at::Tensor on_device(const at::Tensor& result) {
    if (!result.defined()) return result;
    for (size_t index = 0; index < host_.size(); ++index) {
      if (host_[index].is_same(result)) return captured_.tensors[index];
    }
    require_supported(captured_.call.op, result);
    if (sparse::is_sparse(result)) {
      const c10::Device device(c10::kXLA, static_cast<c10::DeviceIndex>(captured_.device_index));
      return sparse::copy_to(result, device, result.scalar_type());
    }
    if (result._is_zerotensor()) return on_device(result.clone());
    Geometry geometry = geometry_of(result);
    for (const Mirror& mirror : mirrors_) {
      if (locate(result.storage(), mirror.host, geometry))
        return tensor_on(mirror.device, geometry);
    }
    const Type type = storage_type(geometry, result.storage());
    mirrors_.push_back({new_storage(captured_.device_index, type.bytes()), result.storage()});
    upload_storage(mirrors_.back().device, type, result.storage().data());
    return tensor_on(mirrors_.back().device, geometry);
  }

  // Whether a result lies in `host`. A view that went through NumPy or `from_blob` has a storage of
  // its own over the same memory, so its geometry gets another offset.
  static bool locate(const c10::Storage& result, const c10::Storage& host, Geometry& geometry) {
    if (host.is_alias_of(result)) return true;
    const int64_t shift =
        reinterpret_cast<intptr_t>(result.data()) - reinterpret_cast<intptr_t>(host.data());
    if (geometry.numel() == 0 || shift < 0 || shift % size_of(geometry.dtype) != 0 ||
        std::cmp_greater(shift + geometry.end_byte(), host.nbytes())) {
      return false;
    }
    geometry.offset += shift / size_of(geometry.dtype);
    return true;
  }

  const CapturedCall& captured_;
  const OpTraits& traits_;
  std::vector<Mirror> mirrors_;
  std::vector<at::Tensor> host_;  // One for each of the call's tensors.
};

}  // namespace

torch::jit::Stack run_eagerly(const CapturedCall& captured) {
  captured.traits.calls->add();
  return EagerRun(captured).run();
}

}  // namespace markstep::frontend
