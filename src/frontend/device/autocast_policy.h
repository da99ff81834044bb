// Finds out what the CPU's autocast does with an op. PyTorch keeps its lists nowhere but in the
// kernels that it has registered, so we watch what the op's kernel does with stand-ins.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace markstep::frontend {

enum class CastPolicy : uint8_t { kNarrow, kFloat32, kWidest };

// The op has an autocast kernel for the CPU, and these are the arguments of some call of it.
CastPolicy host_cast_policy(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

}  // namespace markstep::frontend

// From ATen/autocast_mode.h, which includes every operator's header.
namespace at::autocast {
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
TORCH_API void set_autocast_dtype(at::DeviceType device_type, at::ScalarType dtype);
TORCH_API Tensor cached_cast(at::ScalarType to_type, const Tensor& arg,
                             c10::DeviceType device_type);
}  // namespace at::autocast
