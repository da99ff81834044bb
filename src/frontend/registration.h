// The parts of the front end that register themselves with PyTorch. `install` calls them all.
#pragma once

#include <c10/core/DispatchKey.h>

namespace torch {
class Library;
}

namespace markstep::frontend {

// Never destroyed, which would take the kernels away from tensors that outlive it.
torch::Library& library(const char* space, c10::DispatchKey key);

// `torch.ops.markstep`.
torch::Library& own_library();

void register_device_guard();
// Of sparse, nested and quantized tensors.
void register_refusals();
// Making, resizing and viewing tensors: ops that change no value.
void register_tensor_ops(torch::Library& device, torch::Library& autograd);
// Ops that PyTorch would decompose for this device otherwise than for the CPU.
void register_overrides(torch::Library& device, torch::Library& autograd);
void register_autocast(torch::Library& autocast);
// What the Python layer asks about tensors.
void register_queries();
// Of memory with the host.
void register_sharing();
// Replaying what a function once recorded.
void register_replay();
void register_collectives();
void register_stablehlo();

}  // namespace markstep::frontend
