// The in-place foreach ops of PyTorch's optimizers, on float32 tensors.
//
// PyTorch's own kernels call the plain op on each tensor through every layer of the dispatcher. In
// a small step that costs about as much as recording does. These go straight to the device's
// kernel.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>

#include "frontend/registration.h"
#include "frontend/storage/storage.h"

namespace markstep::frontend {
namespace {

using torch::jit::Stack;

struct Row {
  const char *foreach_op, *name, *overload;
};

// Each plain op takes the same arguments, with an item in place of each list.
constexpr Row kRows[] = {
    {"_foreach_add_.List", "aten::add_", "Tensor"},
    {"_foreach_add_.Scalar", "aten::add_", "Scalar"},
    {"_foreach_addcdiv_.ScalarList", "aten::addcdiv_", ""},
    {"_foreach_addcmul_.Scalar", "aten::addcmul_", ""},
    {"_foreach_div_.ScalarList", "aten::div_", "Scalar"},
    {"_foreach_lerp_.Scalar", "aten::lerp_", "Scalar"},
    {"_foreach_mul_.Scalar", "aten::mul_", "Scalar"},
};

bool is_plain_operand(const c10::IValue& value) {
  if (!value.isTensor()) return value.isDouble() || value.isInt();
  const at::Tensor& tensor = value.toTensor();
  return tensor.is_xla() && tensor.scalar_type() == c10::kFloat && !tensor.is_inference() &&
         tensor.layout() == c10::kStrided && !tensor.is_neg() && !tensor._is_zerotensor();
}

bool are_plain_operands(c10::ArrayRef<c10::IValue> arguments) {
  const size_t count = arguments[0].toListRef().size();
  return count != 0 && std::ranges::all_of(arguments, [&](const c10::IValue& argument) {
           if (!argument.isList()) return is_plain_operand(argument);
           const auto items = argument.toListRef();
           return items.size() == count && std::ranges::all_of(items, is_plain_operand);
         });
}

class ForeachKernel final : public c10::OperatorKernel {
 public:
  explicit ForeachKernel(c10::OperatorHandle plain_op) : plain_op_(std::move(plain_op)) {
    for (const c10::Argument& argument : plain_op_.schema().arguments())
      defaults_.push_back(argument.default_value().value_or(c10::IValue()));
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) {
    publish_after([&] { run(op, stack); });
  }

 private:
  void run(const c10::OperatorHandle& op, Stack* stack) const {
    const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
    if (!are_plain_operands(arguments))
      return op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
    const auto written = arguments[0].toListRef();
    Stack own;
    for (size_t index = 0; index < written.size(); ++index) {
      own.clear();
      for (const c10::IValue& argument : arguments)
        own.push_back(argument.isList() ? argument.toListRef()[index] : argument);
      own.insert(own.end(), defaults_.begin() + std::ssize(arguments), defaults_.end());
      plain_op_.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::XLA), &own);
      // The skipped layers would have told autograd of the write.
      written[index].toTensor().unsafeGetTensorImpl()->bump_version();
    }
    torch::jit::drop(*stack, arguments.size());
  }

  c10::OperatorHandle plain_op_;
  Stack defaults_;
};

}  // namespace

void register_foreach(torch::Library& device) {
  for (const auto& [foreach_op, name, overload] : kRows) {
    device.impl(foreach_op,
                torch::CppFunction::makeFromBoxedFunctor(std::make_unique<ForeachKernel>(
                    c10::Dispatcher::singleton().findSchemaOrThrow(name, overload))));
  }
}

}  // namespace markstep::frontend
