#include "frontend/fallback/recording.h"

#include <cstring>

#include "frontend/storage/storage.h"
#include "ir/ops/views.h"
#include "runtime/aten_node.h"
#include "runtime/devices.h"

namespace markstep::frontend {
namespace {

using torch::jit::Stack;

// Resizes the empty `out=` tensors and makes the new ones, which have no values yet. `returns` has
// the returns that are not tensors, if there are any.
Stack make_returns(const CapturedCall& captured, const TypedAtenCall& typed, Stack returns = {}) {
  for (auto [operand, geometry] : typed.written) {
    const at::Tensor& tensor = captured.tensors[operand];
    if (tensor.numel() != 0) continue;
    geometry.offset = tensor.storage_offset();
    grow_storage(tensor.storage(), geometry.end_byte());
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef(geometry.sizes),
                                                        c10::IntArrayRef(geometry.strides));
  }
  const auto make = [&](const TypedAtenCall::Returned& returned) {
    if (returned.operand >= 0) return captured.tensors[returned.operand];
    return returned.geometry ? new_tensor(captured.device_index, *returned.geometry) : at::Tensor();
  };
  returns.resize(typed.returns.size());
  for (size_t index = 0; index < returns.size(); ++index) {
    if (typed.call.op.schema().returns()[index].type()->isSubtypeOf(*c10::ListType::ofTensors())) {
      c10::List<at::Tensor> list;
      for (const auto& returned : typed.returns[index]) list.push_back(make(returned));
      returns[index] = std::move(list);
    } else if (!typed.returns[index].empty()) {
      returns[index] = make(typed.returns[index][0]);
    }
  }
  return returns;
}

Element first_element(const at::Tensor& host) {
  Element element;
  std::memcpy(element.bits.data(), host.const_data_ptr(), host.itemsize());
  return element;
}

// These two convert between a tensor and the form in which a node takes and gives it.
Value read_elements(Trace& trace, const at::Tensor& tensor) {
  const Geometry view = without_repeats(geometry_of(tensor));
  if (tensor.is_cpu()) return trace.scalar(view.dtype, first_element(tensor));
  return permute(read_view(trace, storage_ref(tensor.storage()), view),
                 memory_order(view.sizes, view.strides));
}

void write_elements(Trace& trace, const at::Tensor& tensor, Value elements) {
  const Geometry view = without_repeats(geometry_of(tensor));
  write_view(trace, storage_ref(tensor.storage()), view,
             permute(elements, inverse_order(memory_order(view.sizes, view.strides))));
}

// Whether the op writes a few elements of a large tensor, at places that its indices give. A node
// that may fail must leave a stored value whole, so it would copy all of the tensor.
bool writes_few_elements(const TypedAtenCall& typed) {
  constexpr int64_t kLeastBytes = 1 << 18, kLeastRatio = 8;
  if (typed.results.size() != 1 || !typed.operands[0].is_written ||
      typed.call.op.hasTag(at::Tag::pointwise)) {
    return false;
  }
  const auto bytes = [](const AtenOperand& each) { return compacted(each.geometry).end_byte(); };
  int64_t other_bytes = 0;
  bool has_indices = false;
  for (const AtenOperand& operand : std::span(typed.operands).subspan(1)) {
    other_bytes += bytes(operand);
    has_indices |= is_integer(operand.geometry.dtype) || operand.geometry.dtype == DType::kBool;
  }
  // If the written tensor is also an input, its values could decide whether the kernel raises.
  const bool is_read_too = std::ranges::any_of(
      std::span(typed.call.arguments).subspan(1),
      [](const AtenCall::Argument& each) { return std::ranges::count(each.tensors, 0) != 0; });
  return has_indices && !is_read_too &&
         bytes(typed.operands[0]) >= std::max(kLeastBytes, kLeastRatio * other_bytes);
}

Value emit_node(Trace& trace, const CapturedCall& captured,
                const std::shared_ptr<const TypedAtenCall>& typed) {
  Values inputs;
  for (size_t index = 0; index < captured.tensors.size(); ++index) {
    if (typed->operands[index].geometry.numel() != 0)
      inputs.push_back(read_elements(trace, captured.tensors[index]));
  }
  for (const AtenCall::Argument& argument : captured.call.arguments) {
    if (argument.number < 0) continue;
    const bool is_real = argument.kind == AtenCall::Argument::Kind::kReal;
    inputs.push_back(
        trace.scalar(is_real ? DType::kF64 : DType::kI64, captured.numbers[argument.number]));
  }
  if (typed->operands.empty() || !writes_few_elements(*typed))
    return emit(trace.graph(), AtenNode{typed}, inputs);
  inputs.push_back(emit(trace.graph(), AtenNode{typed, true}, std::span(inputs).subspan(1)));
  return emit(trace.graph(), CheckedAtenNode{{typed}}, inputs);
}

bool is_uniform(const at::Tensor& host) {
  const auto* data = static_cast<const std::byte*>(host.const_data_ptr());
  return host.is_non_overlapping_and_dense() &&
         std::memcmp(data, data + host.itemsize(), host.nbytes() - host.itemsize()) == 0;
}

}  // namespace

Stack record_node(const CapturedCall& captured, const std::shared_ptr<const TypedAtenCall>& typed) {
  Stack returns = make_returns(captured, *typed);
  if (typed->results.empty()) return returns;
  captured.traits.calls->add();
  device(captured.device_index).record([&](Trace& trace) {
    Value result = emit_node(trace, captured, typed);
    for (const at::Tensor& tensor : typed->results_of(captured.tensors, returns)) {
      write_elements(trace, tensor, result);
      result = result.next();
    }
  });
  return returns;
}

Stack record_constants(const CapturedCall& captured, const Trial& trial) {
  Stack returns = make_returns(captured, *trial.typed, trial.returns);
  const auto computed = trial.typed->results_of(trial.tensors, trial.returns);
  const auto results = trial.typed->results_of(captured.tensors, returns);
  for (size_t index = 0; index < results.size(); ++index) {
    // Nearly all such results hold one number, such as a sum's zero, and need no memory.
    if (!is_uniform(computed[index])) {
      results[index].copy_(computed[index]);
      continue;
    }
    device(captured.device_index).record([&](Trace& trace) {
      const Geometry view = geometry_of(results[index]);
      write_view(trace, storage_ref(results[index].storage()), view,
                 broadcast(trace.scalar(view.dtype, first_element(computed[index])), view.sizes));
    });
  }
  return returns;
}

}  // namespace markstep::frontend
