#include "frontend/fallback/captured_call.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include <cstring>

#include "frontend/device/random_stream.h"
#include "frontend/device/refusals.h"
#include "runtime/devices.h"

namespace markstep::frontend {
namespace {

using Kind = AtenCall::Argument::Kind;

bool is_real_number(const c10::IValue& value) { return value.isDouble() || value.isInt(); }

const c10::Type& without_optional(const c10::Argument& declared) {
  const c10::Type& type = *declared.type();
  const auto* optional = type.castRaw<c10::OptionalType>();
  return optional != nullptr ? *optional->getElementType() : type;
}

// As against sizes, axes and enumerators, which are declared as int.
bool is_declared_as_number(const c10::Type& type) {
  return type.kind() == c10::TypeKind::NumberType || type.kind() == c10::TypeKind::FloatType;
}

}  // namespace

CapturedCall::CapturedCall(const c10::OperatorHandle& op, const OpTraits& facts,
                           c10::ArrayRef<c10::IValue> arguments)
    : call{op}, can_wait(facts.can_wait || facts.can_wait_without_masks), facts_(facts) {
  find_device(arguments);
  sign(reinterpret_cast<uintptr_t>(&facts));
  sign_settings();
  for (size_t index = 0; index < arguments.size(); ++index) {
    call.arguments.push_back(
        capture(arguments[index], op.schema().arguments()[index], facts.is_written[index]));
    sign(call.arguments.back().kind);
  }
  // A result that takes its dtype from a changed default must be made before that changes back.
  const auto is_inexact = [](const at::Tensor& tensor) {
    return tensor.is_floating_point() || tensor.is_complex();
  };
  can_wait &= c10::get_default_dtype_as_scalartype() == c10::kFloat ||
              (!distinct_.empty() && std::ranges::all_of(distinct_, is_inexact));
  for (int input = 0; input < std::ssize(inputs); ++input) {
    if (inputs[input].is_written) call.written.push_back(input);
  }
}

std::string CapturedCall::placement() const {
  std::string all;
  for (const AtenCall::Argument& argument : call.arguments) {
    for (const AtenCall::Tensor& tensor : argument.tensors) {
      if (tensor.offset_input < 0) continue;
      all += text("{}/{} ", inputs[tensor.offset_input].scalar.as<int64_t>(),
                  inputs[tensor.storage].storage.nbytes());
    }
  }
  return all;
}

// These decide a result's dtype, the kernel and so the strides, or whether the call is refused.
void CapturedCall::sign_settings() {
  const at::Context& context = at::globalContext();
  sign(c10::get_default_dtype_as_scalartype());
  sign(std::array{context.userEnabledMkldnn(), context.userEnabledNNPACK(),
                  context.deterministicAlgorithms(), context.deterministicAlgorithmsWarnOnly(),
                  at::get_num_threads() > 1});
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
  AtenCall::Argument argument;
  const c10::Type& type = without_optional(declared);
  if (value.isTensor() || value.isTensorList() || value.isOptionalTensorList()) {
    argument.kind = value.isTensor()       ? Kind::kTensor
                    : value.isTensorList() ? Kind::kTensors
                                           : Kind::kOptionalTensors;
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      argument.tensors.push_back(
          capture_tensor(tensor, is_written, declared.name() == "indices" && value.isList()));
    });
    sign(argument.tensors.size());
  } else if (type.kind() == c10::TypeKind::GeneratorType && !facts_.is_custom) {
    argument.kind = Kind::kGenerator;
    argument.number = capture_number(static_cast<int64_t>(next_random_key(value, device_index)));
  } else if (facts_.numbers_are_data && is_declared_as_number(type) && is_real_number(value)) {
    argument.kind = Kind::kNumber;
    argument.number = capture_number(value);
  } else {
    argument.constant =
        value.isDevice() && value.toDevice().is_xla() ? c10::Device(c10::kCPU) : value;
    sign_constant(argument.constant);
  }
  return argument;
}

AtenCall::Tensor CapturedCall::capture_tensor(const at::Tensor& tensor, bool is_written,
                                              bool is_index) {
  sign(tensor.defined());
  if (!tensor.defined()) return {};
  const bool is_here = tensor.is_xla() && tensor.device().index() == device_index;
  const bool is_number = tensor.is_cpu() && tensor.dim() == 0 && !is_written;
  MS_REQUIRE(is_here || is_number || (tensor.is_cpu() && (is_index || facts_.takes_host_tensors)),
             "{}: Expected all tensors to be on the same device, but found at least two devices, "
             "xla:{} and {}!",
             call.op.schema().name(), device_index, tensor.device().str());
  require_dense(call.op, tensor);
  if (is_index && facts_.can_wait_without_masks) {
    can_wait &= tensor.scalar_type() != c10::kBool && tensor.scalar_type() != c10::kByte;
  }
  if (is_index && tensor.is_cpu() && !is_number && !facts_.takes_host_tensors) {
    return capture_tensor(
        tensor.to(c10::Device(c10::kXLA, static_cast<c10::DeviceIndex>(device_index))), false,
        false);
  }

  AtenCall::Tensor captured{.geometry = geometry_of(tensor),
                            .is_wrapped_number = tensor.unsafeGetTensorImpl()->is_wrapped_number()};
  captured.identity = static_cast<int>(
      std::ranges::find_if(distinct_,
                           [&](const at::Tensor& each) { return each.is_same(tensor); }) -
      distinct_.begin());
  if (captured.identity == std::ssize(distinct_)) distinct_.push_back(tensor);
  sign(captured.identity);
  Geometry& geometry = captured.geometry;
  if (is_number) {
    Input number{geometry.dtype};
    std::memcpy(number.scalar.bits.data(), tensor.const_data_ptr(), tensor.itemsize());
    captured.storage = add_input(std::move(number));
    geometry.offset = 0;
  } else {
    const auto same = std::ranges::find_if(inputs, [&](const Input& input) {
      return input.storage.unsafeGetStorageImpl() == tensor.storage().unsafeGetStorageImpl();
    });
    captured.storage = same != inputs.end() ? static_cast<int>(same - inputs.begin())
                                            : add_input({geometry.dtype, tensor.storage()});
    inputs[captured.storage].is_written |= is_written;
    can_wait &= is_here;
    const auto bytes = static_cast<int64_t>(tensor.storage().nbytes());
    sign(bytes == 0);
    // A window that moves along a larger storage stays the same call.
    if (geometry.end_byte() != bytes || geometry.offset != 0) {
      captured.offset_input = capture_number(std::exchange(geometry.offset, 0)).input;
    }
  }
  sign(captured.storage);
  sign(std::array{static_cast<int>(geometry.dtype), int{geometry.is_conjugate},
                  int{geometry.is_negated}, int{captured.is_wrapped_number}, int{is_number},
                  captured.offset_input, static_cast<int>(geometry.sizes.size())});
  for (const Dims* dims : {&geometry.sizes, &geometry.strides}) {
    for (const int64_t each : *dims) sign(each);
  }
  return captured;
}

AtenCall::Number CapturedCall::capture_number(const c10::IValue& number) {
  const DType dtype = number.isDouble() ? DType::kF64 : DType::kI64;
  sign(dtype);
  return {
      add_input({dtype,
                 {},
                 number.isDouble() ? Element::of(number.toDouble()) : Element::of(number.toInt())}),
      dtype};
}

int CapturedCall::add_input(Input input) {
  inputs.push_back(std::move(input));
  return static_cast<int>(inputs.size()) - 1;
}

void CapturedCall::sign_constant(const c10::IValue& value) {
  if (value.isNone()) {
    sign('n');
  } else if (value.isDevice()) {
    sign('v');
    sign(value.toDevice().type());
  } else if (value.isBool()) {
    sign(value.toBool() ? 't' : 'f');
  } else if (value.isInt()) {
    sign('i');
    sign(value.toInt());
  } else if (value.isDouble()) {
    sign('d');
    sign(value.toDouble());
  } else if (value.isComplexDouble()) {
    sign('c');
    sign(value.toComplexDouble());
  } else if (value.isString()) {
    sign('s');
    sign(value.toStringRef().size());
    signature += value.toStringRef();
  } else if (value.isList()) {
    sign('l');
    sign(value.toListRef().size());
    for (const c10::IValue& item : value.toListRef()) sign_constant(item);
  } else {
    can_wait = false;
  }
}

}  // namespace markstep::frontend
