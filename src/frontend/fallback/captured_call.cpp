#include "frontend/fallback/captured_call.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include "frontend/device/random_stream.h"
#include "frontend/device/refusals.h"
#include "frontend/storage/storage_view.h"
#include "runtime/devices.h"

namespace markstep::frontend {
namespace {

using Kind = AtenCall::Argument::Kind;

}  // namespace

void append_geometry(std::string& signature, const Geometry& geometry) {
  append_bytes(signature,
               std::array{static_cast<int>(geometry.dtype), int{geometry.is_conjugate},
                          int{geometry.is_negated}, static_cast<int>(geometry.sizes.size())});
  for (const Dims* dims : {&geometry.sizes, &geometry.strides}) {
    for (const int64_t each : *dims) append_bytes(signature, each);
  }
}

CapturedCall::CapturedCall(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments)
    : traits(OpTraits::of(op)),
      call{op},
      has_static_shapes(traits.has_static_shapes),
      needs_only_operands(!traits.is_custom) {
  find_device(arguments);
  append_bytes(signature, reinterpret_cast<uintptr_t>(&traits));
  sign_settings();
  for (size_t index = 0; index < arguments.size(); ++index) {
    call.arguments.push_back(
        capture(arguments[index], op.schema().arguments()[index], traits.is_written[index]));
    append_bytes(signature, call.arguments.back().kind);
  }
  // A result that takes its dtype from a changed default must be made before that changes back.
  const auto is_inexact = [](const at::Tensor& tensor) {
    return tensor.is_floating_point() || tensor.is_complex();
  };
  can_wait_ = c10::get_default_dtype_as_scalartype() == c10::kFloat ||
              (!tensors.empty() && std::ranges::all_of(tensors, is_inexact));
  needs_only_operands = needs_only_operands && !has_overlapping_writes();
}

torch::jit::Stack CapturedCall::run(std::span<const at::Tensor> host_tensors) const {
  try {
    return call.run(host_tensors, numbers);
  } catch (const c10::NotImplementedError&) {
    was_refused_ = true;
    throw;
  }
}

// These settings decide a result's dtype, the kernel and so the strides, or whether the call is
// refused.
void CapturedCall::sign_settings() {
  const at::Context& context = at::globalContext();
  append_bytes(signature, c10::get_default_dtype_as_scalartype());
  append_bytes(signature,
               std::array{context.userEnabledMkldnn(), context.userEnabledNNPACK(),
                          context.deterministicAlgorithms(),
                          context.deterministicAlgorithmsWarnOnly(), at::get_num_threads() > 1});
}

void CapturedCall::find_device(c10::ArrayRef<c10::IValue> arguments) {
  for (const c10::IValue& value : arguments) {
    if (value.isDevice() && value.toDevice().is_xla()) {
      device_index = value.toDevice().has_index() ? value.toDevice().index() : default_device();
    }
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (device_index < 0 && tensor.defined() && tensor.is_xla())
        device_index = tensor.device().index();
    });
  }
  if (device_index < 0) device_index = default_device();
}

AtenCall::Argument CapturedCall::capture(const c10::IValue& value, const c10::Argument& declared,
                                         bool is_written) {
  if (value.isTensor() || value.isTensorList() || value.isOptionalTensorList()) {
    AtenCall::Argument argument{value.isTensor()       ? Kind::kTensor
                                : value.isTensorList() ? Kind::kTensors
                                                       : Kind::kOptionalTensors};
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      argument.tensors.push_back(capture_tensor(tensor, declared, is_written));
      append_bytes(signature, argument.tensors.back());
    });
    append_bytes(signature, argument.tensors.size());
    return argument;
  }
  if (declared_kind(declared) == c10::TypeKind::GeneratorType && !traits.is_custom) {
    return {.kind = Kind::kGenerator,
            .number = add_number(Element::of(next_random_key(value, device_index)))};
  }
  if (takes_number(declared)) {
    if (value.isDouble())
      return {.kind = Kind::kReal, .number = add_number(Element::of(value.toDouble()))};
    if (value.isInt())
      return {.kind = Kind::kInteger, .number = add_number(Element::of(value.toInt()))};
  }
  const bool names_device = value.isDevice() && value.toDevice().is_xla();
  AtenCall::Argument argument{Kind::kConstant, names_device ? c10::Device(c10::kCPU) : value};
  sign_constant(argument.constant);
  return argument;
}

int CapturedCall::capture_tensor(const at::Tensor& tensor, const c10::Argument& declared,
                                 bool is_written) {
  if (!tensor.defined()) return -1;
  const c10::Device here(c10::kXLA, static_cast<c10::DeviceIndex>(device_index));
  const bool is_here = tensor.device() == here;
  const bool is_number = tensor.is_cpu() && tensor.dim() == 0 && !is_written;
  const bool is_index = is_index_list(declared);
  const bool may_stay_on_host = tensor.is_cpu() && (is_index || traits.takes_host_tensors);
  if (!is_here && !is_number && !may_stay_on_host)
    refuse_two_devices(call.op, here, tensor.device());
  require_supported(call.op, tensor);
  if (is_index && traits.selects_by_index)
    has_static_shapes &= tensor.scalar_type() != c10::kBool && tensor.scalar_type() != c10::kByte;
  if (is_index && !is_here && !is_number && !traits.takes_host_tensors) {
    return capture_tensor(tensor.to(here), declared, false);
  }
  needs_only_operands &= is_here || is_number;
  if (is_here && !declared.is_out())
    (tensor.numel() == 0 ? has_empty_input_ : has_filled_input_) = true;

  const auto index =
      std::ranges::find_if(tensors, [&](const at::Tensor& each) { return each.is_same(tensor); }) -
      tensors.begin();
  if (index == std::ssize(tensors)) {
    tensors.push_back(tensor);
    operands.push_back(
        {geometry_of(tensor), false, tensor.unsafeGetTensorImpl()->is_wrapped_number()});
    // A window that moves along a larger storage stays the same call.
    operands.back().geometry.offset = 0;
    append_geometry(signature, operands.back().geometry);
    append_bytes(signature, std::array{operands.back().is_wrapped_number, is_number});
  }
  operands[index].is_written |= is_written;
  return static_cast<int>(index);
}

int CapturedCall::add_number(Element number) {
  numbers.push_back(number);
  return static_cast<int>(numbers.size()) - 1;
}

// Eager then raises, or its result depends on the order of its writes. Either way, the kernel has
// to see the storage itself.
bool CapturedCall::has_overlapping_writes() const {
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (!operands[index].is_written) continue;
    const at::Tensor& written = tensors[index];
    if (may_overlap_itself(operands[index].geometry)) return true;
    for (const at::Tensor& other : tensors) {
      if (other.is_same(written) || !other.is_alias_of(written)) continue;
      // An empty `out=` tensor may grow into the other.
      const bool may_grow = written.numel() == 0;
      if (may_grow || may_overlap(geometry_of(written), geometry_of(other))) return true;
    }
  }
  return false;
}

void CapturedCall::sign_constant(const c10::IValue& value) {
  if (value.isNone()) {
    append_bytes(signature, 'n');
  } else if (value.isDevice()) {
    append_bytes(signature, 'v');
    append_bytes(signature, value.toDevice().type());
  } else if (value.isBool()) {
    append_bytes(signature, value.toBool() ? 't' : 'f');
  } else if (value.isInt()) {
    append_bytes(signature, 'i');
    append_bytes(signature, value.toInt());
  } else if (value.isDouble()) {
    append_bytes(signature, 'd');
    append_bytes(signature, value.toDouble());
  } else if (value.isComplexDouble()) {
    append_bytes(signature, 'c');
    append_bytes(signature, value.toComplexDouble());
  } else if (value.isString()) {
    append_bytes(signature, 's');
    append_bytes(signature, value.toStringRef().size());
    signature += value.toStringRef();
  } else if (value.isList()) {
    append_bytes(signature, 'l');
    append_bytes(signature, value.toListRef().size());
    for (const c10::IValue& item : value.toListRef()) sign_constant(item);
  } else {
    needs_only_operands = false;
  }
}

}  // namespace markstep::frontend
