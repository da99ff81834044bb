// Autocast follows the CPU's lists of ops. Beyond them, softmax and batch norm run in float32, as
// under PyTorch/XLA.
#include "frontend/device/autocast.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>

#include "frontend/registration.h"
#include "runtime/aten_call.h"

// From ATen/autocast_mode.h, which includes every operator's header.
namespace at::autocast {
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
TORCH_API Tensor cached_cast(at::ScalarType to_type, const Tensor& arg,
                             c10::DeviceType device_type);
}  // namespace at::autocast

namespace markstep::frontend {
namespace {

enum class Policy : uint8_t { kNarrow, kFloat32, kWidest };

constexpr std::string_view kNarrow[] = {"_addmm_activation",
                                        "_convolution",
                                        "_native_multi_head_attention",
                                        "addbmm",
                                        "addmm",
                                        "baddbmm",
                                        "bmm",
                                        "conv1d",
                                        "conv2d",
                                        "conv3d",
                                        "conv_tbc",
                                        "conv_transpose1d",
                                        "conv_transpose2d",
                                        "conv_transpose3d",
                                        "linalg_vecdot",
                                        "linear",
                                        "matmul",
                                        "mm",
                                        "prelu",
                                        "scaled_dot_product_attention"};
constexpr std::string_view kWidest[] = {"cat", "index_copy", "stack"};
constexpr std::string_view kAlsoFloat32[] = {"aten::batch_norm", "aten::log_softmax.int",
                                             "aten::softmax.int"};

bool is_cast(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_xla() && tensor.is_floating_point() &&
         tensor.scalar_type() != c10::kDouble;
}

c10::ScalarType target_dtype(Policy policy, c10::ArrayRef<c10::IValue> arguments) {
  c10::ScalarType dtype =
      policy == Policy::kFloat32 ? c10::kFloat : at::autocast::get_autocast_dtype(c10::kXLA);
  for (const c10::IValue& argument : arguments) {
    for_each_tensor(argument, [&](const at::Tensor& tensor) {
      if (policy == Policy::kWidest && is_cast(tensor) && tensor.scalar_type() != dtype)
        dtype = c10::kFloat;
    });
  }
  return dtype;
}

template <Policy kPolicy>
void cast_and_call(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastXLA);
  const std::vector<c10::Argument>& declared = op.schema().arguments();
  const c10::ScalarType dtype = target_dtype(kPolicy, torch::jit::last(*stack, declared.size()));
  const auto cast = [&](const at::Tensor& tensor) {
    return is_cast(tensor) ? at::autocast::cached_cast(dtype, tensor, c10::kXLA) : tensor;
  };
  // Batch norm updates its statistics in place, so its input follows them.
  const bool is_batch_norm = op.schema().name() == "aten::batch_norm";
  const auto is_narrow = [](const c10::IValue& value) {
    return value.isTensor() && is_cast(value.toTensor()) &&
           value.toTensor().scalar_type() != c10::kFloat;
  };
  if (is_batch_norm && is_narrow(torch::jit::peek(*stack, 3, declared.size())))
    return op.callBoxed(stack);
  for (size_t index = 0; index < declared.size(); ++index) {
    c10::IValue& argument = torch::jit::peek(*stack, index, declared.size());
    if (argument.isTensor()) {
      argument = cast(argument.toTensor());
    } else if (argument.isTensorList()) {
      c10::List<at::Tensor> list;
      for_each_tensor(argument, [&](const at::Tensor& tensor) { list.push_back(cast(tensor)); });
      argument = std::move(list);
    }
  }
  op.callBoxed(stack);
}

torch::CppFunction kernel_for(std::string_view name) {
  using torch::CppFunction;
  if (std::ranges::count(kNarrow, name) != 0)
    return CppFunction::makeFromBoxedFunction<cast_and_call<Policy::kNarrow>>();
  if (std::ranges::count(kWidest, name) != 0)
    return CppFunction::makeFromBoxedFunction<cast_and_call<Policy::kWidest>>();
  return CppFunction::makeFromBoxedFunction<cast_and_call<Policy::kFloat32>>();
}

}  // namespace

std::optional<c10::ScalarType> autocast_dtype() {
  if (c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastXLA)) return std::nullopt;
  return at::autocast::get_autocast_dtype(c10::kXLA);
}

void register_autocast(torch::Library& autocast) {
  constexpr std::string_view kSpace = "aten::";
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    const std::string overload = c10::toString(name);
    if (op && overload.starts_with(kSpace) &&
        (op->hasKernelForDispatchKey(c10::DispatchKey::AutocastCPU) ||
         std::ranges::count(kAlsoFloat32, overload) != 0)) {
      autocast.impl(overload.c_str(),
                    kernel_for(std::string_view(name.name).substr(kSpace.size())));
    }
  }
}

}  // namespace markstep::frontend
