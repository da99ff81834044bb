// PyTorch would decompose these ops into more work than we want on this device, so we replace them.
// An op whose gradient we also replace is registered above autograd. Each one calls PyTorch's own
// implementation for the arguments that it does not handle.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>
#include <torch/library.h>

#include "frontend/lowering/lowering.h"

namespace markstep::frontend {

using TensorList = std::vector<at::Tensor>;

// Whether the tensors are not empty, are on one xla device, and have no transform or mode that must
// see each op. PyTorch's tracer needs no check: it records the whole op above us, and pauses while
// we run.
bool are_plain(at::TensorList tensors);

// The elements of a vector on the host. It is empty unless they are positive and never rise.
at::IntArrayRef falling_counts(const at::Tensor& counts);

// Records a lowering that is known to accept these arguments.
TensorList record(std::string_view name, const Lowering& lowering, torch::jit::Stack arguments);

// The gradients of `outputs`, which were computed from `inputs` by ordinary ops, for a backward
// pass that is itself differentiated or transformed.
TensorList gradients_by_autograd(const TensorList& outputs, const TensorList& gradients,
                                 const TensorList& inputs, bool creates_graph);

void register_attention(torch::Library& library);
void register_convolution(torch::Library& device);
void register_dropout(torch::Library& device);
void register_group_norm(torch::Library& library);
void register_instance_norm(torch::Library& library);
void register_linear(torch::Library& library);
void register_packing(torch::Library& library);
void register_recurrent_layers(torch::Library& library);
void register_rms_norm(torch::Library& autograd);

}  // namespace markstep::frontend
