#include "frontend/fallback/fallback.h"

#include <torch/library.h>

#include <unordered_map>

#include "frontend/device/watch.h"
#include "frontend/fallback/cuda_dtypes.h"
#include "frontend/fallback/eager_fallback.h"
#include "frontend/fallback/reasons.h"
#include "frontend/fallback/recording.h"
#include "frontend/registration.h"
#include "frontend/storage/storage.h"
#include "support/fork.h"

namespace markstep::frontend {
namespace {

using torch::jit::Stack;

// What a trial showed about a signature. With neither field set, it takes the eager fallback.
struct Verdict {
  std::shared_ptr<const TypedAtenCall> typed = {};
  bool lacks_dtype = false;  // The CPU has no kernel for its dtypes, but has one for wider ones.
};

// Verdicts by signature. Shapes that keep changing would fill it, so it drops the entries that a
// whole generation did not use.
class VerdictCache {
 public:
  std::optional<Verdict> find(const std::string& signature) {
    const std::lock_guard lock(mutex_);
    if (const auto found = young_.find(signature); found != young_.end()) return found->second;
    auto found = old_.extract(signature);
    if (!found) return std::nullopt;
    return young_.insert(std::move(found)).position->second;
  }

  void add(std::string signature, Verdict verdict) {
    const std::lock_guard lock(mutex_);
    if (young_.size() >= kGeneration) old_ = std::exchange(young_, {});
    young_.emplace(std::move(signature), std::move(verdict));
  }

 private:
  static constexpr size_t kGeneration = 4096;

  LeafMutex mutex_;
  std::unordered_map<std::string, Verdict> young_, old_;
};

VerdictCache& verdicts() {
  static auto* const kVerdicts = new VerdictCache;
  return *kVerdicts;
}

// The signature, with the numbers that may decide a shape, such as the end of a range.
std::string verdict_key(const CapturedCall& captured) {
  std::string key = captured.signature + 'v';
  if (captured.traits.shapes_ignore_numbers) return key;
  for (const AtenCall::Argument& argument : captured.call.arguments) {
    if (argument.number >= 0 && argument.kind != AtenCall::Argument::Kind::kGenerator)
      append_bytes(key, captured.numbers[argument.number].bits[0]);
  }
  return key;
}

// Calls that differ only in numbers, and whose results are alike, share one object. They then
// record equal nodes, so a changing number compiles nothing.
std::shared_ptr<const TypedAtenCall> intern(const CapturedCall& captured, TypedAtenCall typed) {
  std::string key = captured.signature + 't';
  for (const auto& [operand, geometry] : typed.written) append_geometry(key, geometry);
  for (const auto& items : typed.returns) {
    append_bytes(key, items.size());
    for (const auto& [operand, geometry] : items) {
      append_bytes(key, std::array<int64_t, 2>{operand, geometry ? geometry->offset : -1});
      if (geometry) append_geometry(key, *geometry);
    }
  }
  if (const auto known = verdicts().find(key)) return known->typed;
  auto shared = std::make_shared<const TypedAtenCall>(std::move(typed));
  verdicts().add(std::move(key), {shared});
  return shared;
}

Stack run_or_record(const CapturedCall& captured, const std::string& key,
                    std::optional<Verdict> verdict) {
  if (captured.has_only_empty_inputs() && captured.needs_only_operands) {
    const Trial trial = run_trial(captured);
    return trial.typed ? record_constants(captured, trial) : run_eagerly(captured);
  }
  if (captured.can_be_node() && !verdict) {
    auto typed = run_trial(captured).typed;
    verdict = Verdict{typed ? intern(captured, *std::move(typed)) : nullptr};
    verdicts().add(key, *verdict);
  }
  const bool is_node = verdict && verdict->typed;
  explain_fallback(captured, is_node);
  return is_node ? record_node(captured, verdict->typed) : run_eagerly(captured);
}

Stack fall_back(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const CapturedCall captured(op, arguments);
  const std::string key = verdict_key(captured);
  const auto verdict = captured.can_be_node() ? verdicts().find(key) : std::nullopt;
  if (verdict && verdict->lacks_dtype) return run_widened(op, arguments);
  try {
    return run_or_record(captured, key, verdict);
  } catch (const c10::NotImplementedError&) {
    if (!captured.was_refused() || !captured.traits.may_widen || !has_narrow_floats(op, arguments))
      throw;
    const std::exception_ptr refusal = std::current_exception();
    try {
      Stack returns = run_widened(op, arguments);
      verdicts().add(key, {.lacks_dtype = true});
      return returns;
    } catch (const c10::NotImplementedError&) {
      std::rethrow_exception(refusal);
    }
  }
}

}  // namespace

void run_on_aten(const c10::OperatorHandle& op, Stack* stack) {
  const size_t arity = op.schema().arguments().size();
  watch(op.schema().name(), *stack, arity, [&] {
    Stack returns = fall_back(op, torch::jit::last(*stack, arity));
    torch::jit::drop(*stack, arity);
    std::ranges::move(returns, std::back_inserter(*stack));
    publish_shared_storages();
  });
}

void run_generic_kernel(const c10::OperatorHandle& op, Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

void register_fallbacks(torch::Library& device) {
  using torch::CppFunction;
  library("_", c10::DispatchKey::XLA).fallback(CppFunction::makeFromBoxedFunction<run_on_aten>());
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (name.getNamespace() != "aten") continue;
    const auto op = dispatcher.findSchema(name);
    if (!op || op->hasKernelForDispatchKey(c10::DispatchKey::XLA)) continue;
    if (has_only_generic_kernel(*op)) {
      device.impl(c10::toString(name).c_str(),
                  CppFunction::makeFromBoxedFunction<run_generic_kernel>());
    } else if (must_avoid_composite_kernel(*op)) {
      // A composite kernel outranks the dispatcher's fallback.
      device.impl(c10::toString(name).c_str(), CppFunction::makeFromBoxedFunction<run_on_aten>());
    }
  }
}

}  // namespace markstep::frontend
