#include "frontend/fallback/op_traits.h"

#include <algorithm>
#include <unordered_map>

#include "support/fork.h"

namespace markstep::frontend {
namespace {

using Names = std::initializer_list<std::string_view>;

// They update running statistics that their schemas do not mark as written.
const Names kHiddenWriters = {"aten::native_batch_norm", "aten::batch_norm_update_stats"};
// Their shapes depend on values, though no tag says so.
const Names kUntaggedDynamic = {"aten::_padded_dense_to_jagged_forward",
                                "aten::_pack_padded_sequence", "aten::_histogramdd_bin_edges",
                                "aten::_embedding_bag", "aten::_embedding_bag_forward_only"};
// Lengths and the like may stay on the host.
const Names kTakeHostTensors = {"aten::_pack_padded_sequence", "aten::_ctc_loss",
                                "aten::_ctc_loss_backward"};
// They fill their tensors at some time after they return, and waiting for that could deadlock.
const Names kReceivers = {"c10d::recv_", "c10d::recv_any_source_"};
const Names kNeedRealMemory = {"aten::_pack_padded_sequence", "aten::conj_physical_", "aten::mode"};

bool is_among(Names names, std::string_view name) { return std::ranges::count(names, name) != 0; }

bool is_tensor_or_list(const c10::Argument& argument) {
  const c10::TypePtr& type = argument.type();
  return type->isSubtypeOf(*c10::TensorType::get()) ||
         type->isSubtypeOf(*c10::ListType::ofTensors());
}

OpTraits learn(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  const std::string& name = schema.name();
  OpTraits facts;
  for (const c10::Argument& argument : schema.arguments()) {
    facts.is_written.push_back(
        (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
        (is_among(kHiddenWriters, name) && argument.name().starts_with("running_")));
  }
  facts.is_custom = !name.starts_with("aten::");
  const bool has_effect = !schema.returns().empty() || schema.is_mutable();
  facts.can_wait = !facts.is_custom && has_effect && !op.hasTag(at::Tag::dynamic_output_shape) &&
                   !op.hasTag(at::Tag::data_dependent_output) &&
                   !is_among(kUntaggedDynamic, name) &&
                   std::ranges::all_of(schema.returns(), is_tensor_or_list);
  facts.can_wait_without_masks = name == "aten::index";
  facts.can_wait &= !facts.can_wait_without_masks;
  facts.numbers_are_data = op.hasTag(at::Tag::pointwise) || name.ends_with('_');
  facts.takes_host_tensors = facts.is_custom || is_among(kTakeHostTensors, name);
  facts.writes_later = is_among(kReceivers, name);
  facts.calls = &counter(name);
  return facts;
}

}  // namespace

const OpTraits& OpTraits::of(const c10::OperatorHandle& op) {
  static auto* const kMutex = new LeafMutex;
  // By name, since a custom op can be removed and another take its address.
  static auto* const kKnown = new std::unordered_map<std::string, OpTraits>;
  const std::string key = op.operator_name().getNamespace() == "aten"
                              ? op.operator_name().name + "." + op.operator_name().overload_name
                              : c10::toString(op.schema());
  std::unique_lock lock(*kMutex);
  if (const auto found = kKnown->find(key); found != kKnown->end()) return found->second;
  lock.unlock();
  OpTraits facts = learn(op);
  lock.lock();
  return kKnown->try_emplace(key, std::move(facts)).first->second;
}

bool needs_real_memory(const c10::OperatorName& name) {
  return is_among(kNeedRealMemory, name.name);
}

}  // namespace markstep::frontend
