// `Tensor.item()`. Some scripts read several times in each small step, so this takes a shorter way
// than the eager fallback, and counts as one all the same.
#include <ATen/core/Tensor.h>
#include <ATen/ops/_local_scalar_dense_native.h>
#include <torch/library.h>

#include "frontend/device/execution_ban.h"
#include "frontend/device/watch.h"
#include "frontend/fallback/fallback.h"
#include "frontend/fallback/op_traits.h"
#include "frontend/registration.h"
#include "frontend/storage/storage.h"
#include "support/events.h"

namespace markstep::frontend {
namespace {

void read_item(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const at::Tensor tensor = stack->back().toTensor();
  // A capture gets the fallback's event.
  if (tensor.numel() != 1 || tensor._is_zerotensor() || is_capturing())
    return run_on_aten(op, stack);
  watch(op.schema().name(), *stack, 1, [&] {
    static Counter* const kCalls = OpTraits::of(op).calls;
    kCalls->add();
    require_readable(tensor.storage());
    const Geometry view = geometry_of(tensor);
    const at::Tensor host = tensor_on(fetch_storage(tensor.storage(), {&view, 1}), view);
    stack->back() = at::native::_local_scalar_dense_cpu(host);
  });
}

}  // namespace

void register_item(torch::Library& device) {
  device.impl("_local_scalar_dense", torch::CppFunction::makeFromBoxedFunction<read_item>());
}

}  // namespace markstep::frontend
