#include "frontend/fallback/reasons.h"

#include <sstream>
#include <unordered_set>

#include "support/events.h"
#include "support/format.h"

namespace markstep::frontend {
namespace {

// It does not change after registration, so it needs no lock.
std::unordered_set<c10::OperatorName>& lowered_ops() {
  static auto* const kOps = new std::unordered_set<c10::OperatorName>;
  return *kOps;
}

std::string describe_tensors(const CapturedCall& captured, const std::vector<int>& indices) {
  constexpr size_t kMostShown = 3;
  std::vector<std::string> words;
  for (const int index : std::span(indices).first(std::min(indices.size(), kMostShown))) {
    if (index < 0) {
      words.emplace_back("None");
    } else {
      const Geometry& geometry = captured.operands[index].geometry;
      words.push_back(to_string(Type{geometry.dtype, geometry.sizes}));
    }
  }
  if (indices.size() > kMostShown) words.emplace_back("...");
  return joined(words, ", ");
}

// The tensors, and the constants that are not their defaults. A lowering declines by these.
std::string describe_arguments(const CapturedCall& captured) {
  std::vector<std::string> words;
  for (size_t index = 0; index < captured.call.arguments.size(); ++index) {
    const AtenCall::Argument& argument = captured.call.arguments[index];
    const c10::Argument& declared = captured.call.op.schema().arguments()[index];
    if (!argument.tensors.empty()) {
      words.push_back(describe_tensors(captured, argument.tensors));
    } else if (!argument.constant.isNone() && argument.constant != declared.default_value()) {
      std::ostringstream value;
      value << argument.constant;
      words.push_back(text("{}={}", declared.name(), value.str()));
    }
  }
  return joined(words, ", ");
}

// Why a call cannot even be an ATen node.
std::string_view reason_to_run_eagerly(const CapturedCall& captured) {
  const OpTraits& traits = captured.traits;
  if (traits.is_collective || traits.writes_later) return "it communicates through the host";
  if (traits.is_custom) return "it is a custom op";
  const auto is_tensors = [](const c10::Argument& result) {
    return result.type()->isSubtypeOf(*c10::TensorType::get()) ||
           result.type()->isSubtypeOf(*c10::ListType::ofTensors());
  };
  const auto& returns = captured.call.op.schema().returns();
  if (!std::ranges::all_of(returns, is_tensors)) return "it returns a value to Python";
  if (!traits.has_static_shapes)
    return returns.empty() ? "it has no result" : "its result's shape depends on values";
  if (!captured.has_static_shapes) return "a mask decides its result's shape";
  if (!captured.needs_only_operands) {
    const auto is_on_host = [](const at::Tensor& each) { return each.is_cpu() && each.dim() != 0; };
    return std::ranges::any_of(captured.tensors, is_on_host)
               ? "it reads a tensor on the host"
               : "it writes overlapping memory, or takes an object";
  }
  if (!captured.can_be_node()) return "the default dtype is not float32";
  return "it returns a view, or reshapes an argument";
}

std::string reason_for_node(const CapturedCall& captured) {
  if (!lowered_ops().contains(captured.call.op.operator_name())) return "it has no lowering";
  return text("its lowering does not take ({})", describe_arguments(captured));
}

}  // namespace

void note_lowering(const c10::OperatorHandle& op) { lowered_ops().insert(op.operator_name()); }

void explain_fallback(const CapturedCall& captured, bool is_node) {
  if (!is_capturing()) return;
  Span span("fallback", captured.call.op.schema().name(), current_location());
  if (span) span->detail = is_node ? reason_for_node(captured) : reason_to_run_eagerly(captured);
}

}  // namespace markstep::frontend
