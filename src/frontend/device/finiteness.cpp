#include "frontend/device/finiteness.h"

#include <algorithm>
#include <cmath>

#include "frontend/storage/storage.h"
#include "runtime/aten_call.h"

namespace markstep::frontend {
namespace {

Worst worst_in(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != c10::kStrided || tensor.numel() == 0 ||
      tensor._is_zerotensor() || !(tensor.is_floating_point() || tensor.is_complex()) ||
      tensor.element_size() == 1 || !(tensor.is_xla() || tensor.is_cpu())) {
    return Worst::kFinite;
  }
  const at::Tensor host =
      tensor.is_cpu() ? tensor : tensor_on(fetch_storage(tensor.storage()), geometry_of(tensor));
  const PlainDispatch plain;
  if (host.isfinite().all().item<bool>()) return Worst::kFinite;
  if (!host.isnan().any().item<bool>()) return Worst::kInfinity;
  return Worst::kNaN;
}

}  // namespace

Worst worst_of(c10::ArrayRef<c10::IValue> values, bool are_inputs) {
  Worst worst = Worst::kFinite;
  for (const c10::IValue& value : values) {
    if (are_inputs && value.isDouble() && !std::isfinite(value.toDouble()))
      worst = std::max(worst, std::isnan(value.toDouble()) ? Worst::kNaN : Worst::kInfinity);
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      const bool is_host_data = tensor.defined() && !tensor.is_xla() && tensor.dim() != 0;
      if (is_host_data && !are_inputs) return;
      worst = std::max(worst,
                       std::min(worst_in(tensor), is_host_data ? Worst::kInfinity : Worst::kNaN));
    });
  }
  return worst;
}

}  // namespace markstep::frontend
