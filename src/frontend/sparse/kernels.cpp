// Gives the device's sparse tensors a kernel wherever the CPU's have one.
#include <torch/library.h>

#include "frontend/device/refusals.h"
#include "frontend/mixing/mixing.h"
#include "frontend/registration.h"
#include "frontend/sparse/sparse.h"
#include "frontend/storage/storage.h"
#include "runtime/aten_call.h"
#include "runtime/host.h"

namespace markstep::frontend {
namespace sparse {
namespace {

using Key = c10::DispatchKey;

// The CPU's kernels for these touch no data themselves, and only call other ops on the parts. All
// overloads of each are meant.
constexpr std::string_view kPortable[] = {
    "_nnz",        "sparse_dim", "dense_dim",    "_indices",     "_values",
    "indices",     "values",     "crow_indices", "col_indices",  "ccol_indices",
    "row_indices", "_dimI",      "_dimV",        "is_coalesced", "_coalesced_",
    "zero_",       "neg",        "neg_",         "is_pinned",    "select"};
constexpr std::string_view kPortableForCoo[] = {"_sparse_coo_tensor_with_dims",
                                                "_sparse_coo_tensor_with_dims_and_tensors",
                                                "empty",
                                                "empty_like",
                                                "zeros",
                                                "clone",
                                                "copy_",
                                                "copy_sparse_to_sparse_",
                                                "sparse_resize_",
                                                "sparse_resize_and_clear_",
                                                "resize_as_sparse_",
                                                "permute",
                                                "unsqueeze",
                                                "view_as_real",
                                                "view_as_complex",
                                                "_to_dense",
                                                "add",
                                                "add_",
                                                "sub",
                                                "sub_",
                                                "mul",
                                                "mul_",
                                                "div",
                                                "div_"};
// These are the overloads of those that do touch data.
constexpr std::string_view kNotPortable[] = {"add.out", "mul.out"};
constexpr std::string_view kBetweenDevices[] = {"_to_copy", "copy_", "copy_sparse_to_sparse_"};
// These replace a tensor's entries on the host, where the recovery from a failure cannot undo it.
constexpr std::string_view kReplacingEntries[] = {"add.out", "zero_", "copy_sparse_to_sparse_"};
// They have no kernel of their own for compressed tensors, and build one without `make_compressed`.
constexpr std::string_view kCompressedFactories[] = {"zeros", "zeros_like"};

bool is_among(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

void require_one_device(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  std::optional<c10::Device> first;
  for (const c10::IValue& value : arguments) {
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (!tensor.defined() || (tensor.is_cpu() && tensor.dim() == 0 && !is_sparse(tensor))) return;
      if (!first) first = tensor.device();
      if (tensor.device() != *first) refuse_two_devices(op, *first, tensor.device());
    });
  }
}

// A sparse tensor on the host and a dense one on the device add up to the same dispatch key.
// Returns whether the call has run.
bool run_if_mixed(const c10::OperatorHandle& op, Stack& stack) {
  if (try_mixed_call(op, stack)) return true;
  require_one_device(op, torch::jit::last(stack, op.schema().arguments().size()));
  return false;
}

// Eager would have raised before it came to this write. A backward pass need not wait, since the
// gradients of a failed step are dropped.
void raise_before_replacing(const at::Tensor& written) {
  if (!written.is_xla() || !is_sparse(written) || is_in_backward()) return;
  const at::Tensor values = parts_of(written).values;
  if (values.numel() == 0) return;
  Device& owner = device_of(values.storage());
  owner.finish_checks();
  owner.raise_failure();
}

void mix_or_run_on_host(const c10::OperatorHandle& op, Stack* stack) {
  if (!run_if_mixed(op, *stack)) run_on_host(op, stack);
}

class SparseKernel final : public c10::OperatorKernel {
 public:
  SparseKernel(std::string_view overload, Key on_cpu)
      : on_cpu_(on_cpu),
        recorder_(recorder_of(overload)),
        crosses_devices_(is_among(kBetweenDevices, overload)),
        replaces_entries_(is_among(kReplacingEntries, overload)) {
    const std::string_view name = overload.substr(0, overload.find('.'));
    is_portable_ =
        is_among(kPortable, name) || (on_cpu == Key::SparseCPU && is_among(kPortableForCoo, name) &&
                                      !is_among(kNotPortable, overload));
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) {
    if (!crosses_devices_ && run_if_mixed(op, *stack)) return;
    const size_t arity = op.schema().arguments().size();
    if (replaces_entries_) {
      const size_t written = op.schema().arguments().back().is_out() ? arity - 1 : 0;
      raise_before_replacing(torch::jit::peek(*stack, written, arity).toTensor());
    }
    if (is_portable_) return op.callBoxedForDispatchKey(on_cpu_, *stack);
    auto result = recorder_ != nullptr ? recorder_(torch::jit::last(*stack, arity)) : std::nullopt;
    if (!result) return run_on_host(op, stack);
    torch::jit::drop(*stack, arity);
    stack->emplace_back(*std::move(result));
    publish_shared_storages();
  }

 private:
  Key on_cpu_;
  Recorder recorder_;
  bool crosses_devices_, replaces_entries_, is_portable_ = false;
};

// PyTorch's kernel for this op knows a fixed list of devices.
at::Tensor make_compressed(const at::Tensor& starts, const at::Tensor& indices,
                           const at::Tensor& values, at::IntArrayRef shape,
                           std::optional<c10::ScalarType> dtype, std::optional<c10::Layout> layout,
                           std::optional<c10::Device> device, std::optional<bool> /*pin*/) {
  MS_REQUIRE(layout && layout != c10::kStrided && layout != c10::kSparse,
             "a compressed sparse tensor needs a compressed layout");
  const c10::Device place = device.value_or(values.device());
  const auto part = [&](const at::Tensor& given) { return given.variable_data().to(place); };
  return from_parts(
      {part(starts), part(indices), part(values).to(dtype.value_or(values.scalar_type()))}, *layout,
      shape);
}

}  // namespace
}  // namespace sparse

void register_sparse(torch::Library& device, torch::Library& autograd) {
  using sparse::Key;
  using torch::CppFunction;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const auto& [ours, on_cpu] : {std::pair(Key::SparseXLA, Key::SparseCPU),
                                     std::pair(Key::SparseCsrXLA, Key::SparseCsrCPU)}) {
    library("_", ours).fallback(CppFunction::makeFromBoxedFunction<sparse::mix_or_run_on_host>());
    torch::Library& kernels = library("aten", ours);
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      const auto op = name.getNamespace() == "aten" ? dispatcher.findSchema(name) : std::nullopt;
      if (!op || (!op->hasKernelForDispatchKey(on_cpu) && name.name != "aten::_to_copy")) continue;
      const std::string overload = c10::toString(name).substr(std::size("aten::") - 1);
      kernels.impl(overload.c_str(), CppFunction::makeFromBoxedFunctor(
                                         std::make_unique<sparse::SparseKernel>(overload, on_cpu)));
    }
  }
  torch::Library& compressed = library("aten", Key::SparseCsrXLA);
  for (const std::string_view name : sparse::kCompressedFactories)
    compressed.impl(std::string(name).c_str(),
                    CppFunction::makeFromBoxedFunction<sparse::run_on_host>());
  for (torch::Library* each : {&device, &autograd, &compressed})
    each->impl("_sparse_compressed_tensor_unsafe", sparse::make_compressed);
  own_library().def("_pad_when_coalescing", sparse::pad_when_coalescing);
}

}  // namespace markstep::frontend
