#include "frontend/device/refusals.h"
#include "frontend/fallback/op_traits.h"
#include "frontend/sparse/sparse.h"
#include "runtime/aten_call.h"
#include "runtime/devices.h"
#include "support/events.h"
#include "support/metrics.h"

namespace markstep::frontend::sparse {
namespace {

// Replaces each defined tensor in a value, which may be a list.
c10::IValue with_tensors(const c10::IValue& value,
                         c10::function_ref<at::Tensor(const at::Tensor&)> replace) {
  if (value.isTensor()) return value.toTensor().defined() ? replace(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(with_tensors(item, replace));
  return list;
}

at::Tensor moved(const at::Tensor& tensor, c10::Device device) {
  return is_sparse(tensor) ? copy_to(tensor, device, tensor.scalar_type()) : tensor.to(device);
}

// Where it can, it writes into the tensor's own values, which a view may share.
void write_back(const at::Tensor& tensor, const at::Tensor& host) {
  if (!is_sparse(tensor)) {
    tensor.resize_(host.sizes()).copy_(host);
    return;
  }
  const at::Tensor old_values = parts_of(tensor).values;
  Parts parts = parts_of(moved(host, tensor.device()));
  if (old_values.sizes() == parts.values.sizes() && old_values.is_non_overlapping_and_dense())
    parts.values = old_values.copy_(parts.values);
  take_parts(tensor, from_parts(parts, host.layout(), host.sizes(), has_merged_entries(host)));
}

class HostCall {
 public:
  explicit HostCall(const c10::OperatorHandle& op) : op_(op) {}

  Stack run(c10::ArrayRef<c10::IValue> arguments) {
    const OpTraits& traits = OpTraits::of(op_);
    traits.calls->add();
    const PlainDispatch plain;
    Stack stack;
    for (size_t index = 0; index < arguments.size(); ++index)
      stack.push_back(to_host(arguments[index], traits.is_written[index]));
    {
      const Span span("eager fallback", op_.schema().name(), current_location());
      op_.callBoxed(stack);
    }
    for (const Operand& operand : operands_) {
      if (operand.is_written) write_back(operand.given, operand.host);
    }
    for (c10::IValue& value : stack)
      value = with_tensors(value, [&](const at::Tensor& result) { return to_device(result); });
    return stack;
  }

 private:
  struct Operand {
    at::Tensor given, host;
    bool is_written = false;
  };

  c10::IValue to_host(const c10::IValue& value, bool is_written) {
    if (value.isDevice() && value.toDevice().is_xla()) {
      device_ = value.toDevice();
      return c10::Device(c10::kCPU);
    }
    return with_tensors(value, [&](const at::Tensor& tensor) {
      if (!tensor.is_xla()) return tensor;
      device_ = tensor.device();
      // Kernels tell an in-place call by identity, so a tensor gets one copy.
      auto known = std::ranges::find_if(
          operands_, [&](const Operand& each) { return each.given.is_same(tensor); });
      if (known == operands_.end()) {
        known = operands_.insert(known, {tensor, moved(tensor, c10::kCPU)});
        // A kernel may look at this to decide what it saves for its backward pass.
        if (tensor.requires_grad()) known->host.set_requires_grad(true);
      }
      known->is_written |= is_written;
      return known->host;
    });
  }

  at::Tensor to_device(const at::Tensor& result) const {
    for (const Operand& operand : operands_) {
      if (operand.host.is_same(result)) return operand.given;
    }
    require_supported(op_, result);
    return moved(result, device_);
  }

  const c10::OperatorHandle& op_;
  c10::Device device_ = c10::kXLA;
  std::vector<Operand> operands_;
};

}  // namespace

void run_on_host(const c10::OperatorHandle& op, Stack* stack) {
  const size_t arity = op.schema().arguments().size();
  Stack returns = HostCall(op).run(torch::jit::last(*stack, arity));
  torch::jit::drop(*stack, arity);
  std::ranges::move(returns, std::back_inserter(*stack));
}

}  // namespace markstep::frontend::sparse
