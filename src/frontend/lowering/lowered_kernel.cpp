// Registers each lowering as the device's kernel for its op.
#include <ATen/TracerMode.h>
#include <torch/library.h>

#include "frontend/device/watch.h"
#include "frontend/fallback/fallback.h"
#include "frontend/fallback/op_traits.h"
#include "frontend/fallback/reasons.h"
#include "frontend/lowering/lowering.h"
#include "frontend/lowering/writing_forms.h"
#include "frontend/registration.h"
#include "frontend/sparse/sparse.h"
#include "frontend/storage/device_copy.h"
#include "frontend/storage/storage.h"
#include "runtime/aten_call.h"
#include "support/metrics.h"

namespace markstep::frontend {
namespace {

using torch::jit::Stack;

auto kernel_after_declining(const c10::OperatorHandle& op) {
  if (op.operator_name() == aten_name("_embedding_bag_backward")) return sparse::run_bag_backward;
  return has_only_generic_kernel(op) ? run_generic_kernel : run_on_aten;
}

// Records an op as our primitives where its lowering accepts the arguments.
class LoweredKernel final : public c10::OperatorKernel {
 public:
  LoweredKernel(const c10::OperatorHandle& op, Lowering lowering)
      : lowering_(std::move(lowering)),
        arity_(op.schema().arguments().size()),
        is_copy_(op.schema().name() == "aten::copy_"),
        is_convolution_(op.schema().name() == "aten::convolution"),
        takes_indices_(arity_ > 1 && is_index_list(op.schema().arguments()[1])),
        on_decline_(kernel_after_declining(op)),
        recorded_(counter("xla" + op.schema().name().substr(op.schema().name().find(':')))) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) {
    // PyTorch's tracer does not record `convolution`, but the `_convolution` that the generic
    // kernel calls.
    if (is_convolution_ && at::tracer::impl::is_dispatch_enabled())
      return run_generic_kernel(op, stack);
    watch(op.schema().name(), *stack, arity_, [&] { run(op, stack); });
  }

 private:
  void run(const c10::OperatorHandle& op, Stack* stack) {
    if (is_copy_ && copy_between_devices(*stack)) return publish_shared_storages();
    try {
      if (!(takes_indices_ ? record_indexing(*stack) : Call::run(lowering_, *stack, arity_)))
        return on_decline_(op, stack);
    } catch (const c10::OutOfMemoryError&) {
      rethrow_with("in " + op.schema().name());
    }
    recorded_.add();
    publish_shared_storages();
  }

  // In `x[ids]` the indices may be on the host, but a lowering sees only device tensors.
  bool record_indexing(Stack& stack) const {
    const c10::Device place = torch::jit::peek(stack, 0, arity_).toTensor().device();
    const c10::IValue given = torch::jit::peek(stack, 1, arity_);
    c10::List<std::optional<at::Tensor>> uploaded;
    for (const c10::IValue& item : given.toListRef()) {
      auto index = item.toOptional<at::Tensor>();
      if (index && index->defined() && index->is_cpu()) index = index->to(place);
      uploaded.push_back(std::move(index));
    }
    torch::jit::peek(stack, 1, arity_) = std::move(uploaded);
    if (Call::run(lowering_, stack, arity_)) return true;
    torch::jit::peek(stack, 1, arity_) = given;
    return false;
  }

  Lowering lowering_;
  size_t arity_;
  bool is_copy_, is_convolution_, takes_indices_;
  void (*on_decline_)(const c10::OperatorHandle&, Stack*);
  Counter& recorded_;
};

}  // namespace

void register_lowerings(torch::Library& device) {
  const Overloads overloads = all_aten_overloads();
  const auto add = [&](const c10::OperatorHandle& op, const Lowering& lowering) {
    note_lowering(op);
    device.impl(c10::toString(op.operator_name()).c_str(),
                torch::CppFunction::makeFromBoxedFunctor(
                    std::make_unique<LoweredKernel>(op, writing_results(op, overloads, lowering))));
  };
  std::vector<std::pair<c10::OperatorHandle, Lowering>> rows;
  for (auto& [name, lowering] : Lowerings::all()) {
    // An overload may be missing from an older PyTorch.
    const auto op = c10::Dispatcher::singleton().findSchema(aten_name(name));
    if (op) rows.emplace_back(*op, std::move(lowering));
  }
  for (const auto& [op, lowering] : rows) add(op, lowering);
  for (const auto& [op, lowering] : rows) {
    for (const c10::OperatorHandle& form : writing_forms_of(op, overloads)) {
      if (!form.hasKernelForDispatchKey(c10::DispatchKey::XLA)) add(form, lowering);
    }
  }
}

}  // namespace markstep::frontend
