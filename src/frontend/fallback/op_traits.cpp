#include "frontend/fallback/op_traits.h"

#include <algorithm>
#include <unordered_map>

#include "support/fork.h"

namespace markstep::frontend {
namespace {

using c10::DispatchKey;

// What PyTorch's schema and tags fail to say about an op.
enum Defect : uint8_t {
  kWritesRunningStatistics = 1,
  kHasDynamicShapes = 2,
  kCompositeNeedsHost = 4,
  kReturnsHostTensor = 8,
};

constexpr std::pair<std::string_view, int> kSchemaDefects[] = {
    // Both update the running statistics, which their schemas do not mark as written.
    {"aten::native_batch_norm", kWritesRunningStatistics},
    {"aten::batch_norm_update_stats", kWritesRunningStatistics},
    // The last offset gives the number of rows.
    {"aten::_padded_dense_to_jagged_forward", kHasDynamicShapes},
    // The lengths give the number of rows. The kernel reads them, and fills the batch sizes,
    // through
    // pointers.
    {"aten::_pack_padded_sequence", kHasDynamicShapes | kCompositeNeedsHost | kReturnsHostTensor},
    // Its composite kernel calls a dispatch stub, which has no entry for this device.
    {"aten::conj_physical_", kCompositeNeedsHost},
    // Its kernel tells that it writes in place by the addresses of two C++ arguments.
    {"aten::addr_", kCompositeNeedsHost},
    // The composite kernel of its `out=` form refuses every device but the CPU and GPUs.
    {"aten::mode", kCompositeNeedsHost},
};

bool has_defect(const c10::FunctionSchema& schema, Defect defect) {
  return std::ranges::any_of(kSchemaDefects, [&](const auto& row) {
    return row.first == schema.name() && (row.second & defect) != 0;
  });
}

bool is_tensor_or_list(const c10::Argument& argument) {
  const c10::TypePtr& type = argument.type();
  return type->isSubtypeOf(*c10::TensorType::get()) ||
         type->isSubtypeOf(*c10::ListType::ofTensors());
}

OpTraits read_traits(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  const auto takes = [&](std::string_view ending) {
    return std::ranges::any_of(schema.arguments(), [&](const c10::Argument& argument) {
      return argument.name().ends_with(ending);
    });
  };
  OpTraits traits;
  traits.is_written = written_arguments(schema);
  traits.is_custom = op.operator_name().getNamespace() != "aten";
  // An op that takes indices and no values to put there gathers.
  traits.selects_by_index =
      std::ranges::any_of(schema.arguments(), is_index_list) && !takes("values");
  const bool has_effect = !schema.returns().empty() || schema.is_mutable();
  const bool is_dynamic = (op.hasTag(at::Tag::dynamic_output_shape) && !traits.selects_by_index) ||
                          op.hasTag(at::Tag::data_dependent_output) ||
                          has_defect(schema, kHasDynamicShapes);
  traits.has_static_shapes = !traits.is_custom && has_effect && !is_dynamic &&
                             std::ranges::all_of(schema.returns(), is_tensor_or_list);
  traits.shapes_ignore_numbers =
      op.hasTag(at::Tag::pointwise) || (!traits.is_written.empty() && traits.is_written[0]);
  traits.takes_pivots = takes("pivots");
  // CUDA's solvers refuse 16-bit floats too.
  traits.may_widen = !traits.is_custom && schema.name().find("linalg_") == std::string::npos;
  // On a GPU too, ops on sequences take their lengths and labels from the host.
  traits.takes_host_tensors = traits.is_custom || takes("lengths");
  traits.returns_host_tensor = has_defect(schema, kReturnsHostTensor);
  // A message between two ranks has a tag. Waiting for it here could deadlock, since the other rank
  // may first wait for a message of ours.
  const bool is_distributed = op.operator_name().getNamespace() == "c10d";
  traits.is_collective = is_distributed && !takes("tag");
  traits.writes_later = is_distributed && takes("tag") && schema.name().ends_with('_');
  traits.calls = &counter(schema.name());
  return traits;
}

}  // namespace

const OpTraits& OpTraits::of(const c10::OperatorHandle& op) {
  static auto* const kMutex = new LeafMutex;
  // The key is a name, since a custom op can be removed and another take its address.
  static auto* const kKnown = new std::unordered_map<std::string, OpTraits>;
  const std::string key = op.operator_name().getNamespace() == "aten"
                              ? op.operator_name().name + "." + op.operator_name().overload_name
                              : c10::toString(op.schema());
  std::unique_lock lock(*kMutex);
  if (const auto found = kKnown->find(key); found != kKnown->end()) return found->second;
  lock.unlock();
  OpTraits traits = read_traits(op);
  lock.lock();
  return kKnown->try_emplace(key, std::move(traits)).first->second;
}

std::vector<bool> written_arguments(const c10::FunctionSchema& schema) {
  std::vector<bool> flags;
  for (const c10::Argument& argument : schema.arguments()) {
    flags.push_back(
        (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
        (argument.name().starts_with("running_") && has_defect(schema, kWritesRunningStatistics)));
  }
  return flags;
}

bool is_index_list(const c10::Argument& argument) {
  return *argument.type() == *c10::ListType::ofOptionalTensors();
}

bool has_only_generic_kernel(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional) &&
         !op.hasKernelForDispatchKey(DispatchKey::CPU);
}

bool must_avoid_composite_kernel(const c10::OperatorHandle& op) {
  const bool is_composite = op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
                            op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd);
  return (is_composite && op.hasKernelForDispatchKey(DispatchKey::CPU)) ||
         has_defect(op.schema(), kCompositeNeedsHost);
}

}  // namespace markstep::frontend
