#include "frontend/fallback/trial.h"

#include "frontend/device/refusals.h"
#include "frontend/storage/storage.h"

namespace markstep::frontend {
namespace {

enum class Filling : uint8_t { kZeros, kOnes, kRealValues };

// Holds warnings back, since a trial may be followed by another run of the same kernel.
class HeldWarnings final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override { warnings_.push_back(warning); }
  void release() const { std::ranges::for_each(warnings_, c10::warn); }

 private:
  std::vector<c10::Warning> warnings_;
};

at::Tensor make_stand_in(const at::Tensor& real, const AtenOperand& operand, Filling filling) {
  const c10::Storage storage = zeroed_storage(operand.geometry.end_byte());
  if (real.numel() == 0) return operand.on(storage);
  if (real.is_cpu()) {
    copy_elements(real, storage, operand.geometry);
  } else if (filling == Filling::kRealValues) {
    const Geometry view = geometry_of(real);
    copy_elements(tensor_on(fetch_storage(real.storage(), {&view, 1}), view), storage,
                  operand.geometry);
  } else if (filling == Filling::kOnes) {
    const PlainDispatch plain;
    tensor_on(storage, operand.geometry).fill_(1);
  }
  return operand.on(storage);
}

// Describes one returned tensor. `made` has the new tensors that came before it.
std::optional<TypedAtenCall::Returned> describe_return(const Trial& trial, const at::Tensor& tensor,
                                                       std::vector<at::Tensor>& made) {
  if (!tensor.defined()) return TypedAtenCall::Returned{};
  for (int index = 0; index < std::ssize(trial.tensors); ++index) {
    if (trial.tensors[index].is_same(tensor)) return TypedAtenCall::Returned{index};
  }
  const auto is_alias = [&](const at::Tensor& other) { return other.is_alias_of(tensor); };
  const Geometry geometry = geometry_of(tensor);
  if (tensor._is_zerotensor() || std::ranges::any_of(trial.tensors, is_alias) ||
      std::ranges::any_of(made, is_alias) || may_overlap_itself(without_repeats(geometry))) {
    return std::nullopt;
  }
  made.push_back(tensor);
  return TypedAtenCall::Returned{.geometry = geometry};
}

std::optional<TypedAtenCall> describe(const CapturedCall& captured, const Trial& trial) {
  TypedAtenCall typed{captured.call, captured.operands};
  for (int index = 0; index < std::ssize(typed.operands); ++index) {
    const AtenOperand& operand = typed.operands[index];
    const Geometry after = geometry_of(trial.tensors[index]);
    const bool is_same = after == operand.geometry &&
                         std::cmp_equal(trial.tensors[index].storage().nbytes(), after.end_byte());
    const bool was_resized = operand.is_written && operand.geometry.numel() == 0 &&
                             after.offset == 0 && after.dtype == operand.geometry.dtype &&
                             after.is_conjugate == operand.geometry.is_conjugate &&
                             !may_overlap_itself(after);
    if (!is_same && !was_resized) return std::nullopt;
    if (operand.is_written) typed.written.emplace_back(index, after);
  }
  // The results that replace an input come first.
  std::ranges::stable_partition(typed.written, [&](const auto& entry) {
    return typed.operands[entry.first].geometry.numel() != 0;
  });
  std::vector<at::Tensor> made;
  bool can_be_node = true;
  for (const c10::IValue& value : trial.returns) {
    auto& items = typed.returns.emplace_back();
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (tensor.defined()) require_supported(captured.call.op, tensor);
      const bool is_sparse = tensor.defined() && tensor.layout() != c10::kStrided;
      const auto returned = is_sparse ? std::nullopt : describe_return(trial, tensor, made);
      can_be_node &= returned.has_value();
      items.push_back(returned.value_or(TypedAtenCall::Returned{}));
    });
  }
  if (!can_be_node) return std::nullopt;
  for (const at::Tensor& result : typed.results_of(trial.tensors, trial.returns))
    typed.results.push_back(geometry_of(result));
  // TorchScript may change a list in place after the call.
  for (AtenCall::Argument& argument : typed.call.arguments) {
    if (argument.constant.isList()) argument.constant = argument.constant.toList().copy();
  }
  return typed;
}

Trial run_on(const CapturedCall& captured, Filling filling) {
  Trial trial;
  for (size_t index = 0; index < captured.tensors.size(); ++index) {
    trial.tensors.push_back(
        make_stand_in(captured.tensors[index], captured.operands[index], filling));
  }
  HeldWarnings warnings;
  {
    const c10::WarningUtils::WarningHandlerGuard guard(&warnings);
    trial.returns = captured.run(trial.tensors);
  }
  trial.typed = describe(captured, trial);
  if (trial.typed) warnings.release();
  return trial;
}

}  // namespace

Trial run_trial(const CapturedCall& captured) {
  for (const Filling filling : {Filling::kZeros, Filling::kOnes}) {
    if (filling == Filling::kZeros && captured.traits.takes_pivots) continue;
    try {
      return run_on(captured, filling);
    } catch (const c10::NotImplementedError&) {
      throw;
    } catch (const c10::Error&) {
      if (captured.has_only_empty_inputs()) throw;
    }
  }
  return run_on(captured, Filling::kRealValues);
}

}  // namespace markstep::frontend
