#include "frontend/mixing/placement.h"

#include <algorithm>

#include "runtime/aten_call.h"

namespace markstep::frontend {
namespace {

// Running on the host means waiting for the device. Below these sizes the copy costs less.
constexpr int64_t kLeastHostTableBytes = int64_t{256} << 10;
constexpr int64_t kLeastHostFactorBytes = int64_t{4} << 20;
// A product whose result is this many times smaller than a factor takes no longer than copying it.
constexpr int64_t kLeastShrinkage = 16;

// What a call has on one side.
struct Side {
  bool has_operand = false, is_written = false, has_subclass = false;
};

struct Census {
  Side host, device;
  std::optional<c10::Device> first_device;
  bool has_other_device = false;
  bool has_host_only_kind = false;  // Such as a sparse tensor.
  bool has_stray_host_argument = false;

  void add(const OpRoles& op, Role role, const at::Tensor& tensor) {
    if (!tensor.defined()) return;
    const bool is_on_host = tensor.is_cpu();
    if (!is_on_host && !tensor.is_xla()) {
      has_other_device = true;
    } else if (role == Role::kOnHost) {
      has_stray_host_argument |= !is_on_host;
    } else if (role == Role::kWritten || !is_number(op, tensor)) {
      Side& side = is_on_host ? host : device;
      side.has_operand = true;
      side.is_written |= role == Role::kWritten;
      side.has_subclass |= tensor.key_set().has(c10::DispatchKey::Python);
      if (!is_on_host && !first_device) first_device = tensor.device();
      has_host_only_kind |= is_on_host && (tensor.layout() != c10::kStrided || tensor.is_nested() ||
                                           tensor.is_quantized());
    }
  }
};

// Under `torch.compile` a size may be a symbol, which counts as no size here.
int64_t known_elements(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() ? 0 : tensor.numel();
}

bool is_large_on_host(const at::Tensor& tensor, int64_t least_bytes) {
  return tensor.is_cpu() && known_elements(tensor) * tensor.element_size() >= least_bytes;
}

bool is_narrow_product(const at::Tensor& left, const at::Tensor& right) {
  const at::Tensor& larger = known_elements(left) > known_elements(right) ? left : right;
  if (!is_large_on_host(larger, kLeastHostFactorBytes) || left.dim() == 0 ||
      known_elements(left) == 0 || known_elements(right) == 0) {
    return false;
  }
  const int64_t summed = left.size(-1);
  return left.numel() / summed * (right.numel() / summed) <= larger.numel() / kLeastShrinkage;
}

// A copy of a host tensor cannot be kept from step to step, since a write through NumPy leaves no
// trace. So an op that would take less time than the copy goes to its operand instead.
bool is_cheaper_on_host(const OpRoles& op, c10::ArrayRef<c10::IValue> arguments) {
  if (op.kind == OpKind::kLookup)
    return is_large_on_host(arguments[0].toTensor(), kLeastHostTableBytes);
  return op.kind == OpKind::kProduct && is_narrow_product(arguments[op.left_factor].toTensor(),
                                                          arguments[op.left_factor + 1].toTensor());
}

}  // namespace

bool is_number(const OpRoles& op, const at::Tensor& tensor) {
  if (!tensor.is_cpu() || tensor.dim() != 0) return false;
  // A boolean is usually a mask, which the lowerings take only as a tensor.
  return tensor.unsafeGetTensorImpl()->is_wrapped_number() ||
         (op.takes_numbers && !tensor.requires_grad() && tensor.layout() == c10::kStrided &&
          tensor.scalar_type() != c10::kBool);
}

std::optional<c10::Device> place_of_call(const OpRoles& op, c10::ArrayRef<c10::IValue> arguments) {
  Census census;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const Role role = op.roles[index];
    if (role == Role::kLeftAlone) continue;
    for_each_tensor(arguments[index],
                    [&](const at::Tensor& tensor) { census.add(op, role, tensor); });
  }
  const Side &host = census.host, &device = census.device;
  const bool must_leave_device = op.kind == OpKind::kHostOnly && op.needs_host;
  const bool is_mixed = device.has_operand && (host.has_operand || must_leave_device);
  if (census.has_other_device || (!is_mixed && !census.has_stray_host_argument))
    return std::nullopt;
  if (!device.has_operand || op.kind == OpKind::kHostOnly || census.has_host_only_kind ||
      (host.has_subclass && !device.has_subclass)) {
    return c10::kCPU;
  }
  // The op itself then writes the caller's tensor, with eager's checks and autograd history.
  if (host.is_written != device.is_written)
    return host.is_written ? c10::kCPU : census.first_device;
  const bool wants_sparse_gradient =
      op.sparse_flag >= 0 && arguments[op.sparse_flag].toBool() && arguments[0].toTensor().is_cpu();
  return wants_sparse_gradient || is_cheaper_on_host(op, arguments) ? c10::kCPU
                                                                    : census.first_device;
}

}  // namespace markstep::frontend
