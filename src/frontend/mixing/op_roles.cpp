#include "frontend/mixing/op_roles.h"

#include <algorithm>
#include <string_view>

namespace markstep::frontend {
namespace {

using Names = std::initializer_list<std::string_view>;

// These work across devices as they are. They copy, look only at shapes and dtypes, or return views
// that their schemas do not declare.
const Names kIndifferentOps = {"_backward",
                               "_copy_from",
                               "_copy_from_and_resize",
                               "_foreach_copy_",
                               "_has_compatible_shallow_copy_type",
                               "_has_same_storage_numel",
                               "_new_zeros_with_same_feature_meta",
                               "align_tensors",
                               "atleast_1d",
                               "atleast_2d",
                               "atleast_3d",
                               "broadcast_tensors",
                               "copy_",
                               "is_same_size",
                               "is_set_to",
                               "resize_as_",
                               "result_type",
                               "set_data",
                               "unflatten_dense_tensors"};
const Names kLookups = {"embedding",    "embedding_bag", "gather",        "index",
                        "index_select", "take",          "take_along_dim"};
const Names kProducts = {"addmm", "linear", "matmul", "mm", "mv"};

bool is_among(std::string_view name, Names names) { return std::ranges::count(names, name) != 0; }

bool has_part(std::string_view name, std::string_view part) {
  return name.find(part) != std::string_view::npos;
}

bool is_one_tensor(const c10::Argument& argument) {
  return argument.type()->kind() != c10::TypeKind::NoneType &&
         argument.type()->isSubtypeOf(*c10::OptionalType::ofTensor());
}

bool is_many_tensors(const c10::Argument& argument) {
  return *argument.type() == *c10::ListType::ofTensors() ||
         *argument.type() == *c10::ListType::ofOptionalTensors();
}

bool is_view(const c10::FunctionSchema& schema) {
  return std::ranges::any_of(schema.arguments(), [](const c10::Argument& argument) {
    return argument.alias_info() != nullptr && !argument.alias_info()->isWrite();
  });
}

OpKind kind_of(std::string_view name, const c10::FunctionSchema& schema) {
  const bool makes_other_kind = has_part(name, "sparse") || has_part(name, "nested") ||
                                name.starts_with("quantize_per") || name == "to_mkldnn";
  if (makes_other_kind && std::ranges::any_of(schema.returns(), is_one_tensor))
    return OpKind::kHostOnly;
  if (is_among(name, kLookups)) return OpKind::kLookup;
  if (is_among(name, kProducts)) return OpKind::kProduct;
  if (name == "type_as") return OpKind::kTypeAs;
  return name == "set_" ? OpKind::kSet : OpKind::kPlain;
}

Role role_of(std::string_view op_name, const c10::Argument& argument) {
  const std::string_view name = argument.name();
  if (name.ends_with("lengths") || name == "batch_sizes" || name == "tensor_indices_or_sections")
    return Role::kOnHost;
  if (name.starts_with("running_") && has_part(op_name, "_norm") && !has_part(op_name, "backward"))
    return Role::kStatistic;
  const bool is_written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
  return is_written ? Role::kWritten : Role::kRead;
}

}  // namespace

OpRoles::OpRoles(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  const bool is_custom = op.operator_name().getNamespace() != "aten";
  const std::string_view name =
      std::string_view(schema.name()).substr(schema.name().rfind(':') + 1);
  const bool is_indifferent = is_view(schema) || is_among(name, kIndifferentOps);
  if (!is_indifferent) kind = is_custom ? OpKind::kHostOnly : kind_of(name, schema);
  int operands = 0;
  for (const c10::Argument& argument : schema.arguments()) {
    const bool is_list = is_many_tensors(argument);
    Role role = is_list || is_one_tensor(argument) ? role_of(name, argument) : Role::kLeftAlone;
    if (is_indifferent && role != Role::kOnHost) role = Role::kLeftAlone;
    if (role != Role::kLeftAlone) operands += is_list ? 2 : 1;
    roles.push_back(role);
  }
  has_several_operands = operands > 1;
  needs_host = std::ranges::count(roles, Role::kOnHost) != 0 ||
               (kind == OpKind::kHostOnly && !is_custom && operands != 0);
  if (is_custom) return;
  takes_numbers = op.hasTag(at::Tag::pointwise) || has_part(name, "fill");
  const auto place_of = [&](const char* argument) {
    return schema.argumentIndexWithName(argument).value_or(-1);
  };
  if (kind == OpKind::kProduct) left_factor = std::max(place_of("mat1"), 0);
  if (kind == OpKind::kLookup) sparse_flag = std::max(place_of("sparse"), place_of("sparse_grad"));
  training_flag = std::max(place_of("training"), place_of("use_input_stats"));
}

}  // namespace markstep::frontend
