#include "frontend/device/autocast_policy.h"

#include <ATen/EmptyTensor.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <mutex>

#include "frontend/registration.h"

namespace markstep::frontend {
namespace {

// PyTorch leaves this key without kernels, and it comes before autocast.
constexpr c10::DispatchKey kProbeKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

// Ends a probe at the first op that the autocast kernel calls, so nothing runs on the stand-ins.
struct FirstCall : std::exception {
  explicit FirstCall(c10::OperatorHandle called) : op(std::move(called)) {}
  c10::OperatorHandle op;
};

void end_probe(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) { throw FirstCall(op); }

// Whether the op's kernel casts tensors of this dtype while autocast narrows to bfloat16.
bool casts_from(c10::ScalarType dtype, const c10::OperatorHandle& op, torch::jit::Stack stack) {
  const at::Tensor stand_in(at::detail::empty_cpu({0}, dtype));
  for (c10::IValue& argument : stack) {
    if (argument.isTensor()) argument = stand_in;
    if (argument.isTensorList()) argument = c10::List<at::Tensor>({stand_in});
  }
  const auto restore = c10::make_scope_exit([before = at::autocast::get_autocast_dtype(c10::kCPU)] {
    at::autocast::set_autocast_dtype(c10::kCPU, before);
  });
  at::autocast::set_autocast_dtype(c10::kCPU, c10::kBFloat16);
  const c10::impl::ForceDispatchKeyGuard probing(c10::DispatchKeySet(kProbeKey), {});
  try {
    op.callBoxedForDispatchKey(c10::DispatchKey::AutocastCPU, stack);
  } catch (const FirstCall& first) {
    return first.op.schema().name() == "aten::to";
  }
  return false;
}

}  // namespace

CastPolicy host_cast_policy(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  static std::once_flag once;
  std::call_once(once, [] {
    library("_", kProbeKey).fallback(torch::CppFunction::makeFromBoxedFunction<end_probe>());
  });
  if (casts_from(c10::kFloat, op, arguments.vec())) return CastPolicy::kNarrow;
  return casts_from(c10::kBFloat16, op, arguments.vec()) ? CastPolicy::kFloat32
                                                         : CastPolicy::kWidest;
}

}  // namespace markstep::frontend
