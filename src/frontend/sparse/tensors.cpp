#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>

#include "frontend/sparse/sparse.h"

namespace markstep::frontend::sparse {
namespace {

// PyTorch's constructor knows a fixed list of devices. So this starts as the CPU's, and then moves.
class DeviceCompressedImpl final : public at::SparseCsrTensorImpl {
 public:
  DeviceCompressedImpl(const Parts& parts, c10::Layout layout, at::IntArrayRef shape)
      : SparseCsrTensorImpl(c10::DispatchKeySet(c10::DispatchKey::SparseCsrCPU), c10::kCPU, layout,
                            parts.values.dtype()) {
    device_opt_ = parts.values.device();
    _change_backend_component_keys(parts.values.device());
    set_member_tensors(parts.starts, parts.indices, parts.values, shape);
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(const c10::VariableVersion& version,
                                                         bool may_change) const override {
    auto copy = c10::make_intrusive<DeviceCompressedImpl>(
        Parts{compressed_indices(), plain_indices(), values()}, layout_impl(), sizes());
    TensorImpl::copy_tensor_metadata(this, copy.get(), version, may_change);
    return copy;
  }
  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(c10::VariableVersion&& version,
                                                         bool may_change) const override {
    const c10::VariableVersion kept = std::move(version);
    return shallow_copy_and_detach(kept, may_change);
  }
};

template <class Impl>
Impl& impl_of(const at::Tensor& tensor) {
  return *static_cast<Impl*>(tensor.unsafeGetTensorImpl());
}

void set_parts(const at::Tensor& tensor, const Parts& parts, at::IntArrayRef shape,
               bool is_coalesced) {
  if (is_compressed(tensor)) {
    return impl_of<at::SparseCsrTensorImpl>(tensor).set_member_tensors(parts.starts, parts.indices,
                                                                       parts.values, shape);
  }
  auto& impl = impl_of<at::SparseTensorImpl>(tensor);
  impl.raw_resize_(parts.indices.size(0), parts.values.dim() - 1, shape);
  impl.set_indices_and_values_unsafe(parts.indices, parts.values);
  impl.set_coalesced(is_coalesced);
}

}  // namespace

bool has_merged_entries(const at::Tensor& tensor) {
  return tensor.is_sparse() && impl_of<at::SparseTensorImpl>(tensor).coalesced();
}

Parts parts_of(const at::Tensor& tensor) {
  if (is_compressed(tensor)) {
    const auto& impl = impl_of<at::SparseCsrTensorImpl>(tensor);
    return {impl.compressed_indices(), impl.plain_indices(), impl.values()};
  }
  const auto& impl = impl_of<at::SparseTensorImpl>(tensor);
  return {{}, impl.indices(), impl.values()};
}

at::Tensor from_parts(const Parts& parts, c10::Layout layout, at::IntArrayRef shape,
                      bool is_coalesced) {
  const c10::Device device = parts.values.device();
  const c10::DispatchKeySet keys(c10::computeDispatchKey(std::nullopt, layout, device));
  const c10::DeviceGuard guard(device);
  if (layout != c10::kSparse && device.is_xla())
    return at::detail::make_tensor<DeviceCompressedImpl>(parts, layout, shape);
  const caffe2::TypeMeta dtype = parts.values.dtype();
  at::Tensor made =
      layout == c10::kSparse
          ? at::detail::make_tensor<at::SparseTensorImpl>(keys, dtype)
          : at::detail::make_tensor<at::SparseCsrTensorImpl>(keys, device, layout, dtype);
  set_parts(made, parts, shape, is_coalesced);
  return made;
}

void take_parts(const at::Tensor& tensor, const at::Tensor& source) {
  set_parts(tensor, parts_of(source), source.sizes(), has_merged_entries(source));
}

at::Tensor copy_to(const at::Tensor& tensor, c10::Device device, c10::ScalarType dtype) {
  const auto copied = [&](const at::Tensor& part, c10::ScalarType as) {
    return part.to(device, as, false, true);
  };
  const auto [starts, indices, values] = parts_of(tensor);
  const Parts parts{starts.defined() ? copied(starts, starts.scalar_type()) : starts,
                    copied(indices, indices.scalar_type()), copied(values, dtype)};
  return from_parts(parts, tensor.layout(), tensor.sizes(), has_merged_entries(tensor));
}

}  // namespace markstep::frontend::sparse
