#include "frontend/fallback/cuda_dtypes.h"

#include <ATen/native/TypeProperties.h>
#include <torch/library.h>

#include "frontend/fallback/fallback.h"
#include "frontend/fallback/op_traits.h"
#include "frontend/registration.h"
#include "runtime/aten_call.h"

namespace markstep::frontend {
namespace {

using c10::ScalarType;
using torch::jit::Stack;

ScalarType widened(ScalarType dtype) {
  if (dtype == c10::kComplexHalf) return c10::kComplexFloat;
  const bool is_narrow = dtype == c10::kHalf || dtype == c10::kBFloat16 || c10::isFloat8Type(dtype);
  return is_narrow ? c10::kFloat : dtype;
}

bool is_narrow(ScalarType dtype) { return widened(dtype) != dtype; }

bool names_dtype(const c10::Argument& declared, const c10::IValue& value) {
  return value.isInt() && declared.name().ends_with("dtype");
}

// Gives the value with each of its tensors replaced.
c10::IValue map_tensors(const c10::IValue& value,
                        c10::function_ref<at::Tensor(const at::Tensor&)> replace) {
  if (value.isTensor()) return value.toTensor().defined() ? replace(value.toTensor()) : value;
  if (!value.isTensorList()) return value;
  c10::List<at::Tensor> list;
  for_each_tensor(value, [&](const at::Tensor& tensor) { list.push_back(replace(tensor)); });
  return list;
}

// The real dtype to which the results are rounded: that of the `dtype` argument, or else the one to
// which the inputs promote.
ScalarType precision_of(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
  at::native::ResultTypeState state;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const c10::Argument& declared = schema.arguments()[index];
    if (names_dtype(declared, arguments[index]))
      return c10::toRealValueType(arguments[index].toScalarType());
    for_each_tensor(arguments[index], [&](const at::Tensor& tensor) {
      if (tensor.defined() && !declared.is_out() &&
          (tensor.is_floating_point() || tensor.is_complex())) {
        state = at::native::update_result_type_state(tensor, state);
      }
    });
  }
  return c10::toRealValueType(at::native::result_type(state));
}

at::Tensor rounded(const at::Tensor& result, ScalarType precision) {
  if (result.scalar_type() == c10::kFloat && is_narrow(precision)) return result.to(precision);
  const bool is_complex_half =
      result.scalar_type() == c10::kComplexFloat && precision == c10::kHalf;
  return is_complex_half ? result.to(c10::kComplexHalf) : result;
}

// The Fourier transforms are composites that refuse 16-bit floats by the name of the device, before
// any kernel of ours is reached.
void widening_composite(const c10::OperatorHandle& op, Stack* stack) {
  const size_t arity = op.schema().arguments().size();
  const auto arguments = torch::jit::last(*stack, arity);
  if (!has_narrow_floats(op, arguments))
    return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
  Stack returns = run_widened(op, arguments);
  torch::jit::drop(*stack, arity);
  std::ranges::move(returns, std::back_inserter(*stack));
}

// This is how CUDA computes it. The CPU's kernel lacks booleans, which no wider float stands for.
void trace_by_sum(const c10::OperatorHandle& op, Stack* stack) {
  const at::Tensor matrix = stack->back().toTensor();
  if (matrix.dim() != 2) return run_on_aten(op, stack);
  stack->back() = matrix.diagonal().sum();
}

}  // namespace

bool has_narrow_floats(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  bool is_found = false;
  for (size_t index = 0; index < arguments.size(); ++index) {
    is_found |= names_dtype(op.schema().arguments()[index], arguments[index]) &&
                is_narrow(arguments[index].toScalarType());
    if (arguments[index].isOptionalTensorList()) continue;
    for_each_tensor(arguments[index], [&](const at::Tensor& tensor) {
      is_found |= tensor.defined() && is_narrow(tensor.scalar_type());
    });
  }
  return is_found;
}

Stack run_widened(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const c10::FunctionSchema& schema = op.schema();
  const std::vector<bool> is_written = written_arguments(schema);
  // Each written tensor, and the one that the op writes in its place.
  std::vector<std::pair<at::Tensor, at::Tensor>> written;
  Stack stack;
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (names_dtype(schema.arguments()[index], arguments[index])) {
      stack.emplace_back(widened(arguments[index].toScalarType()));
      continue;
    }
    stack.push_back(map_tensors(arguments[index], [&](const at::Tensor& tensor) {
      at::Tensor wide = tensor.to(widened(tensor.scalar_type()));
      if (is_written[index]) written.emplace_back(tensor, wide);
      return wide;
    }));
  }
  op.callBoxed(stack);
  for (const auto& [tensor, wide] : written) {
    if (tensor.is_same(wide)) continue;
    if (tensor.sizes() != wide.sizes()) tensor.resize_(wide.sizes());
    tensor.copy_(wide);
  }
  const ScalarType precision = precision_of(schema, arguments);
  for (c10::IValue& value : stack) {
    value = map_tensors(value, [&](const at::Tensor& result) {
      const auto own = std::ranges::find_if(
          written, [&](const auto& pair) { return pair.second.is_same(result); });
      return own != written.end() ? own->first : rounded(result, precision);
    });
  }
  return stack;
}

void register_cuda_dtypes(torch::Library& device, torch::Library& autograd) {
  device.impl("trace", torch::CppFunction::makeFromBoxedFunction<trace_by_sum>());
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (!name.name.starts_with("aten::fft_") && name.name != "aten::stft") continue;
    // The transforms take a normalisation. Helpers such as `fft_fftshift` do not.
    const auto op = dispatcher.findSchema(name);
    if (!op || !(op->schema().argumentIndexWithName("norm") ||
                 op->schema().argumentIndexWithName("normalized"))) {
      continue;
    }
    for (torch::Library* each : {&device, &autograd}) {
      each->impl(c10::toString(name).c_str(),
                 torch::CppFunction::makeFromBoxedFunction<widening_composite>());
    }
  }
}

}  // namespace markstep::frontend
