#include "frontend/device/refusals.h"

#include <torch/library.h>

#include "frontend/mixing/mixing.h"
#include "frontend/registration.h"
#include "support/error.h"

namespace markstep::frontend {
namespace {

using Key = c10::DispatchKey;
using torch::jit::Stack;

void refuse(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* /*stack*/) {
  const char* kind = keys.has(Key::NestedTensor) ? "nested"
                     : keys.has(Key::Quantized)  ? "quantized"
                                                 : "mkldnn";
  fail(ErrorKind::kNotImplemented,
       text("{}: the xla device has no {} tensors. Keep this one on the CPU, or make it dense.",
            op.schema().name(), kind));
}

// A host tensor of such a kind and a dense one on the device add up to the same dispatch key.
void mix_or_refuse(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  if (!try_mixed_call(op, *stack)) refuse(op, keys, stack);
}

// A factory's tensors may all be on the host. Then only its device argument shows that the call is
// ours.
void refuse_nested_factory(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const auto names_xla = [](const c10::IValue& value) {
    return value.isDevice() && value.toDevice().is_xla();
  };
  if (keys.has(Key::XLA) ||
      std::ranges::any_of(torch::jit::last(*stack, op.schema().arguments().size()), names_xla)) {
    return mix_or_refuse(op, c10::DispatchKeySet(Key::NestedTensorXLA), stack);
  }
  op.redispatchBoxed(
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, Key::BackendSelect), stack);
}

}  // namespace

void require_supported(const c10::OperatorHandle& op, const at::Tensor& tensor) {
  if (tensor.is_mkldnn() || tensor.is_nested() || tensor.is_quantized())
    refuse(op, tensor.key_set(), nullptr);
}

void refuse_two_devices(const c10::OperatorHandle& op, c10::Device first, c10::Device second) {
  fail(ErrorKind::kRuntime,
       text("{}: Expected all tensors to be on the same device, but found at least two devices, "
            "{} and {}!",
            op.schema().name(), first.str(), second.str()));
}

void register_refusals() {
  using torch::CppFunction;
  for (const Key key : {Key::NestedTensorXLA, Key::QuantizedXLA}) {
    library("_", key).fallback(CppFunction::makeFromBoxedFunction<mix_or_refuse>());
    library("aten", key).impl("_to_copy", CppFunction::makeFromBoxedFunction<refuse>());
  }
  library("aten", Key::BackendSelect)
      .impl("_nested_tensor_from_tensor_list",
            CppFunction::makeFromBoxedFunction<refuse_nested_factory>());
}

}  // namespace markstep::frontend
