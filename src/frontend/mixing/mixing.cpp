// Puts a check in front of the device's kernels, for each op that could be called with mixed
// tensors. It comes before autograd, and again below it for calls that skip autograd.
#include "frontend/mixing/mixing.h"

#include <torch/csrc/autograd/function.h>
#include <torch/library.h>

#include <atomic>
#include <mutex>

#include "frontend/mixing/checks.h"
#include "frontend/mixing/mixed_call.h"
#include "frontend/registration.h"

namespace markstep::frontend {
namespace {

using c10::DispatchKey;
using torch::jit::Stack;

std::atomic<bool> is_mixing = false;
std::atomic<bool> has_new_ops = false;

// PyTorch warns when a kernel replaces another, which here is the purpose.
class NoWarnings final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& /*warning*/) override {}
};

void check_aten_ops() {
  NoWarnings handler;
  const c10::WarningUtils::WarningHandlerGuard quiet(&handler);
  torch::Library& autograd = library("aten", DispatchKey::AutogradXLA);
  torch::Library& device = library("aten", DispatchKey::XLA);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.getNamespace() == "aten" ? dispatcher.findSchema(name) : std::nullopt;
    if (!op) continue;
    const OpRoles roles(*op);
    if (!roles.can_mix()) continue;
    // Autograd goes first: a kernel for the device would hide a composite one from it.
    const std::string overload = c10::toString(name);
    autograd.impl(overload.c_str(), check_before(*op, roles, DispatchKey::AutogradXLA));
    device.impl(overload.c_str(), check_before(*op, roles, DispatchKey::XLA));
  }
}

// A custom op may be defined anew at any time, so nothing about it is kept.
void mix_custom_op(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  if (!keys.has_backend(c10::BackendComponent::CPUBit) || !try_mixed_call(op, *stack))
    op.getComputedKernelForDispatchKey(DispatchKey::AutogradCPU).callBoxed(op, keys, stack);
}

// A custom op's rule for autocast is code that casts only host tensors. The op runs there anyway.
void autocast_custom_op(const c10::OperatorHandle& op, Stack* stack) {
  OpRoles roles(op);
  std::ranges::replace(roles.roles, Role::kLeftAlone, Role::kRead);
  const c10::impl::ExcludeDispatchKeyGuard not_again(DispatchKey::AutocastXLA);
  call_on(op, roles, c10::kCPU, *stack);
}

// The dispatcher is locked while it tells of a new op, so the op is adopted later.
class NewOpListener final : public c10::OpRegistrationListener {
 public:
  void onOperatorRegistered(const c10::OperatorHandle& /*op*/) override { has_new_ops = true; }
  void onOperatorDeregistered(const c10::OperatorHandle& /*op*/) override {}
};

// PyTorch's own setter wants both tensors on one device.
void set_gradient(const at::Tensor& tensor, const at::Tensor& gradient) {
  tensor.mutable_grad() = gradient;
}

}  // namespace

void enable_mixing() {
  static std::once_flag once;
  std::call_once(once, [] {
    check_aten_ops();
    own_library().def("_set_gradient", set_gradient);
    [[maybe_unused]] static const auto* const kListening = new c10::RegistrationHandleRAII(
        c10::Dispatcher::singleton().addRegistrationListener(std::make_unique<NewOpListener>()));
    is_mixing = true;
    adopt_custom_ops();
  });
}

bool try_mixed_call(const c10::OperatorHandle& op, Stack& stack) {
  return is_mixing && run_if_mixed(op, OpRoles(op), stack);
}

void adopt_custom_ops() {
  using torch::CppFunction;
  if (!has_new_ops.load(std::memory_order_relaxed) || !has_new_ops.exchange(false)) return;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::string space(name.getNamespace().value_or("aten"));
    const auto op = space == "aten" ? std::nullopt : dispatcher.findSchema(name);
    if (!op || op->hasKernelForDispatchKey(DispatchKey::XLA)) continue;
    const auto add = [&](DispatchKey key, CppFunction kernel) {
      if (!op->hasKernelForDispatchKey(key))
        library(space.c_str(), key).impl(c10::toString(name).c_str(), std::move(kernel));
    };
    // The fallback takes host tensors as they are, so only their gradients need us.
    if (op->hasKernelForDispatchKey(DispatchKey::Autograd) &&
        op->hasKernelForDispatchKey(DispatchKey::CPU) && OpRoles(*op).has_several_operands) {
      add(DispatchKey::AutogradXLA, CppFunction::makeFromBoxedFunction<mix_custom_op>());
    }
    if (op->hasKernelForDispatchKey(DispatchKey::AutocastCPU))
      add(DispatchKey::AutocastXLA, CppFunction::makeFromBoxedFunction<autocast_custom_op>());
  }
}

std::vector<std::string> gradient_devices() {
  std::vector<std::string> devices;
  const auto node = torch::autograd::get_current_node();
  if (!node) return devices;
  for (const torch::autograd::Edge& edge : node->next_edges()) {
    if (edge.is_valid())
      devices.push_back(edge.function->input_metadata(edge.input_nr).device().str());
  }
  return devices;
}

}  // namespace markstep::frontend
