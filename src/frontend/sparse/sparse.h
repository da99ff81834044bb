// Sparse tensors on the device, in the COO and the compressed layouts.
//
// Such a tensor is PyTorch's own kind, whose indices and values are dense device tensors. What
// training needs is recorded on those (`arithmetic.cpp`). Every other op takes copies to the host,
// and runs PyTorch's CPU kernel there (`host_call.cpp`).
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace markstep::frontend::sparse {

using torch::jit::Stack;

inline bool is_compressed(const at::Tensor& tensor) {
  return tensor.key_set().has(c10::DispatchKey::SparseCsr);
}
inline bool is_sparse(const at::Tensor& tensor) {
  return tensor.is_sparse() || is_compressed(tensor);
}

// The dense tensors behind a sparse one. A COO tensor has no `starts`.
struct Parts {
  at::Tensor starts, indices, values;
};
Parts parts_of(const at::Tensor& tensor);
// Whether it is a coalesced COO tensor.
bool has_merged_entries(const at::Tensor& tensor);
// A tensor on the parts' device, which shares them.
at::Tensor from_parts(const Parts& parts, c10::Layout layout, at::IntArrayRef shape,
                      bool is_coalesced = false);
// Makes `tensor` share the parts of `source`, which has its layout, dtype and device.
void take_parts(const at::Tensor& tensor, const at::Tensor& source);
at::Tensor copy_to(const at::Tensor& tensor, c10::Device device, c10::ScalarType dtype);

// Each of these replaces the op's arguments on the stack with its results.
void run_on_host(const c10::OperatorHandle& op, Stack* stack);
// For the calls that the lowering of `_embedding_bag_backward` declines.
void run_bag_backward(const c10::OperatorHandle& op, Stack* stack);

// Gives an op's one result, or none if the arguments are left to the host.
using Recorder = std::optional<at::Tensor> (*)(c10::ArrayRef<c10::IValue> arguments);
// Null for an op that has none.
Recorder recorder_of(std::string_view op);

// While this is set on a thread, `coalesce` keeps the number of entries and pads them. It then need
// not wait for the indices, and the step keeps its shapes. Returns the old setting.
bool pad_when_coalescing(bool pads);

}  // namespace markstep::frontend::sparse
