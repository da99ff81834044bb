#include "backends/cpu/emit/aten_kernel.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include "runtime/host.h"
#include "runtime/host_tensor.h"

namespace markstep::cpu {
namespace {

// A tensor whose address is not yet known.
struct BoundTensor {
  BoundTensor(const Site& site, const AtenTensor& tensor)
      : operand(tensor.index + (tensor.is_result ? site.input_count() : 0)) {
    const Type& type = tensor.is_result ? site.result(tensor.index) : site.type(tensor.index);
    if (tensor.view) {
      geometry = {tensor.view->dtype.value_or(type.dtype), tensor.view->shape, tensor.view->strides,
                  tensor.view->offset};
    } else {
      geometry = {type.dtype, type.shape,
                  tensor.is_result ? type.strides() : site.strides(tensor.index)};
    }
    geometry.strides = canonical_strides(geometry.sizes, geometry.strides);
  }

  at::Tensor at(kernels::Addresses addresses) const {
    return tensor_on(borrowed_storage(addresses[operand], geometry.end_byte()), geometry);
  }

  size_t operand;
  Geometry geometry;
};

using BoundTensors = std::vector<std::optional<BoundTensor>>;

BoundTensors bind_all(const Site& site, const AtenTensors& tensors) {
  BoundTensors bound(tensors.size());
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (tensors[index]) bound[index].emplace(site, *tensors[index]);
  }
  return bound;
}

// One argument of the call: a constant, a tensor or a list of tensors.
struct BoundArgument {
  c10::IValue at(kernels::Addresses addresses) const {
    if (tensor)
      return is_number ? c10::IValue(tensor->at(addresses).item()) : tensor->at(addresses);
    if (!list) return constant;
    c10::List<std::optional<at::Tensor>> tensors;
    for (const auto& each : *list)
      tensors.push_back(each ? std::optional(each->at(addresses)) : std::nullopt);
    return tensors;
  }

  c10::IValue constant = {};
  std::optional<BoundTensor> tensor = {};
  std::optional<BoundTensors> list = {};
  bool is_number = false;  // Whether the op takes the tensor's one element.
};

bool takes_number(const c10::Argument& declared) {
  const auto optional = declared.type()->cast<c10::OptionalType>();
  const c10::TypeKind kind = (optional ? optional->getElementType() : declared.type())->kind();
  return kind == c10::TypeKind::NumberType || kind == c10::TypeKind::FloatType;
}

BoundArgument bind_argument(const Site& site, const AtenArgument& argument,
                            const c10::Argument& declared) {
  return std::visit(
      [&]<class T>(const T& value) -> BoundArgument {
        if constexpr (std::is_same_v<T, AtenTensor>) {
          return {.tensor = BoundTensor(site, value), .is_number = takes_number(declared)};
        } else if constexpr (std::is_same_v<T, AtenTensors>) {
          return {.list = bind_all(site, value)};
        } else if constexpr (std::is_same_v<T, Dims>) {
          if (!declared.type()->isSubtypeOf(*c10::ListType::ofBools()))
            return {c10::IntArrayRef(value)};
          return {std::vector<bool>(value.begin(), value.end())};
        } else if constexpr (std::is_same_v<T, DType>) {
          return {to_torch(value)};
        } else {
          return {value};
        }
      },
      argument);
}

}  // namespace

Kernel aten_kernel(const Site& site, std::string_view op,
                   const std::vector<AtenArgument>& arguments, const AtenTensors& returns) {
  const size_t dot = std::min(op.find('.'), op.size());
  const c10::OperatorHandle handle = c10::Dispatcher::singleton().findSchemaOrThrow(
      text("aten::{}", op.substr(0, dot)).c_str(),
      std::string(op.substr(std::min(dot + 1, op.size()))).c_str());
  std::vector<BoundArgument> bound;
  for (const c10::Argument& declared : handle.schema().arguments()) {
    const bool is_given = bound.size() < arguments.size();
    MS_INVARIANT(is_given || declared.default_value(), "{} needs {}", op, declared.name());
    bound.push_back(is_given ? bind_argument(site, arguments[bound.size()], declared)
                             : BoundArgument{*declared.default_value()});
  }
  return [handle, bound = std::move(bound), copies = bind_all(site, returns),
          threads = aten_threads(site)](kernels::Addresses at, ThreadPool& workers) {
    if (threads > 1) workers.rest();
    set_host_threads(threads);
    const PlainDispatch plain;
    torch::jit::Stack stack;
    stack.reserve(bound.size());
    for (const BoundArgument& argument : bound) stack.push_back(argument.at(at));
    handle.callBoxed(stack);
    for (size_t index = 0; index < copies.size(); ++index) {
      if (copies[index]) copies[index]->at(at).copy_(stack[index].toTensor());
    }
  };
}

Kernel in_sequence(std::vector<Kernel> kernels) {
  return [kernels = std::move(kernels)](kernels::Addresses at, ThreadPool& workers) {
    for (const Kernel& kernel : kernels) kernel(at, workers);
  };
}

int aten_threads(const Site& site) {
  // An OpenMP region waits for every thread of its team, which small work cannot repay.
  constexpr int64_t kLeastParallelBytes = int64_t{256} << 10;
  int64_t bytes = site.result().bytes();
  for (size_t input = 0; input < site.input_count(); ++input) bytes += site.type(input).bytes();
  return bytes < kLeastParallelBytes ? 1 : site.threads;
}

}  // namespace markstep::cpu
