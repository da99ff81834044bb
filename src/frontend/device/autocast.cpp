// Autocast follows the CPU's lists of ops. Beyond them, softmax and batch norm run in float32, as
// under PyTorch/XLA, unless the device stands in for the host.
#include "frontend/device/autocast.h"

#include <torch/library.h>

#include <algorithm>
#include <atomic>

#include "frontend/device/autocast_policy.h"
#include "frontend/device/host_following.h"
#include "frontend/registration.h"
#include "runtime/aten_call.h"

namespace markstep::frontend {
namespace {

constexpr std::string_view kAlsoFloat32[] = {"aten::batch_norm", "aten::log_softmax.int",
                                             "aten::softmax.int"};

bool is_cast(const at::Tensor& tensor) {
  return tensor.defined() && (tensor.is_xla() || (follows_host() && tensor.is_cpu())) &&
         tensor.is_floating_point() && tensor.scalar_type() != c10::kDouble;
}

c10::ScalarType target_dtype(CastPolicy policy, c10::ArrayRef<c10::IValue> arguments) {
  c10::ScalarType dtype =
      policy == CastPolicy::kFloat32 ? c10::kFloat : at::autocast::get_autocast_dtype(c10::kXLA);
  for (const c10::IValue& argument : arguments) {
    for_each_tensor(argument, [&](const at::Tensor& tensor) {
      if (policy == CastPolicy::kWidest && is_cast(tensor) && tensor.scalar_type() != dtype)
        dtype = c10::kFloat;
    });
  }
  return dtype;
}

void cast_and_call(CastPolicy policy, const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::DispatchKeySet own(c10::DispatchKey::AutocastXLA);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(
      follows_host() ? own.add(c10::DispatchKey::AutocastCPU) : own);
  const size_t arity = op.schema().arguments().size();
  const c10::ScalarType dtype = target_dtype(policy, torch::jit::last(*stack, arity));
  const auto cast = [&](const at::Tensor& tensor) {
    return is_cast(tensor) ? at::autocast::cached_cast(dtype, tensor, tensor.device().type())
                           : tensor;
  };
  // Batch norm updates its statistics in place, so its input follows them.
  const bool is_batch_norm = op.schema().name() == "aten::batch_norm";
  const auto is_narrow = [](const c10::IValue& value) {
    return value.isTensor() && is_cast(value.toTensor()) &&
           value.toTensor().scalar_type() != c10::kFloat;
  };
  if (is_batch_norm && is_narrow(torch::jit::peek(*stack, 3, arity))) return op.callBoxed(stack);
  for (size_t index = 0; index < arity; ++index) {
    c10::IValue& argument = torch::jit::peek(*stack, index, arity);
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

// The kernel of an op that is in one of the CPU's lists. Its first call finds out which.
class ListedKernel final : public c10::OperatorKernel {
 public:
  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                  torch::jit::Stack* stack) {
    if (!is_known_) {
      policy_ = host_cast_policy(op, torch::jit::last(*stack, op.schema().arguments().size()));
      is_known_ = true;
    }
    cast_and_call(policy_, op, stack);
  }

 private:
  std::atomic<CastPolicy> policy_ = CastPolicy::kFloat32;
  std::atomic<bool> is_known_ = false;
};

void also_in_float32(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                     torch::jit::Stack* stack) {
  if (!follows_host()) return cast_and_call(CastPolicy::kFloat32, op, stack);
  op.redispatchBoxed(
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::AutocastXLA),
      stack);
}

}  // namespace

std::optional<c10::ScalarType> autocast_dtype() {
  if (c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastXLA)) return std::nullopt;
  return at::autocast::get_autocast_dtype(c10::kXLA);
}

void register_autocast(torch::Library& autocast) {
  using torch::CppFunction;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (!op || name.getNamespace() != "aten") continue;
    const std::string overload = c10::toString(name);
    if (op->hasKernelForDispatchKey(c10::DispatchKey::AutocastCPU)) {
      autocast.impl(overload.c_str(),
                    CppFunction::makeFromBoxedFunctor(std::make_unique<ListedKernel>()));
    } else if (std::ranges::count(kAlsoFloat32, overload) != 0) {
      autocast.impl(overload.c_str(), CppFunction::makeFromBoxedFunction<also_in_float32>());
    }
  }
}

}  // namespace markstep::frontend
