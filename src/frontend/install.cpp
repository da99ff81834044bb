#include "frontend/install.h"

#include <ATen/TracerMode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "frontend/device/random_stream.h"
#include "frontend/device/watch.h"
#include "frontend/fallback/fallback.h"
#include "frontend/fallback/op_traits.h"
#include "frontend/lowering/foreach.h"
#include "frontend/lowering/lowering.h"
#include "frontend/registration.h"
#include "frontend/storage/device_copy.h"
#include "frontend/storage/splitting.h"
#include "frontend/storage/storage.h"
#include "frontend/widened.h"
#include "support/environment.h"
#include "support/metrics.h"

namespace markstep::frontend {
namespace {

using torch::jit::Stack;

// Records an op as our primitives where its lowering accepts the arguments.
class LoweredKernel final : public c10::OperatorKernel {
 public:
  LoweredKernel(const c10::OperatorHandle& op, Lowering lowering)
      : lowering_(std::move(lowering)),
        arity_(op.schema().arguments().size()),
        is_copy_(op.schema().name() == "aten::copy_"),
        is_convolution_(op.schema().name() == "aten::convolution"),
        widening_(widening_of(op)),
        recorded_(counter("xla" + op.schema().name().substr(op.schema().name().find(':')))) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) {
    // PyTorch's tracer does not record `convolution`, but the `_convolution` that the generic
    // kernel calls.
    if (is_convolution_ && at::tracer::impl::is_dispatch_enabled())
      return op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
    watch(op.schema().name(), *stack, arity_, [&] { run(op, stack); });
  }

 private:
  void run(const c10::OperatorHandle& op, Stack* stack) {
    if (is_copy_ && copy_between_devices(*stack)) return publish_shared_storages();
    if (widening_ != Widening::kNever && run_widened(op, widening_, *stack)) return;
    try {
      if (!Call::run(lowering_, *stack, arity_)) return run_on_aten(op, stack);
    } catch (const c10::OutOfMemoryError&) {
      rethrow_with("in " + op.schema().name());
    }
    recorded_.add();
    publish_shared_storages();
  }

  Lowering lowering_;
  size_t arity_;
  bool is_copy_, is_convolution_;
  Widening widening_;
  Counter& recorded_;
};

void register_lowerings(torch::Library& device) {
  for (auto& [name, lowering] : Lowerings::all()) {
    const size_t dot = std::min(name.find('.'), name.size());
    // An overload may be missing from an older PyTorch.
    const auto op = c10::Dispatcher::singleton().findSchema(
        {"aten::" + name.substr(0, dot), name.substr(std::min(dot + 1, name.size()))});
    if (!op) continue;
    device.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(
                                  std::make_unique<LoweredKernel>(*op, std::move(lowering))));
  }
}

// A composite kernel outranks the fallback, but eager's answer comes from the op's CPU kernel.
void prefer_cpu_kernels(torch::Library& device) {
  using Key = c10::DispatchKey;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten" || op->hasKernelForDispatchKey(Key::XLA)) continue;
    const bool is_composite = op->hasKernelForDispatchKey(Key::CompositeExplicitAutograd) ||
                              op->hasKernelForDispatchKey(Key::CompositeImplicitAutograd);
    if ((is_composite && op->hasKernelForDispatchKey(Key::CPU)) || needs_real_memory(name)) {
      device.impl(c10::toString(name).c_str(),
                  torch::CppFunction::makeFromBoxedFunction<run_on_aten>());
    }
  }
}

}  // namespace

torch::Library& library(const char* space, c10::DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

torch::Library& own_library() {
  static auto* const kLibrary =
      new torch::Library(torch::Library::DEF, "markstep", std::nullopt, __FILE__, __LINE__);
  return *kLibrary;
}

void install() {
  static std::once_flag once;
  std::call_once(once, [] {
    c10::SetAllocator(c10::kXLA, device_allocator());
    register_device_guard();
    register_generators();
    register_queries();
    register_sharing();
    register_stablehlo();
    register_replay();
    register_collectives();
    check_finite(environment::kCheckFinite.enabled());
    library("_", c10::DispatchKey::XLA)
        .fallback(torch::CppFunction::makeFromBoxedFunction<run_on_aten>());
    torch::Library& device = library("aten", c10::DispatchKey::XLA);
    torch::Library& autograd = library("aten", c10::DispatchKey::AutogradXLA);
    register_tensor_ops(device, autograd);
    register_overrides(device, autograd);
    register_splitting(autograd);
    register_lowerings(device);
    register_foreach(device);
    prefer_cpu_kernels(device);
    library("_", c10::DispatchKey::AutocastXLA).fallback(torch::CppFunction::makeFallthrough());
    register_autocast(library("aten", c10::DispatchKey::AutocastXLA));
    register_refusals();
  });
}

}  // namespace markstep::frontend
