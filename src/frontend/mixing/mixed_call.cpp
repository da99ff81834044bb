#include "frontend/mixing/mixed_call.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>

#include <algorithm>

#include "frontend/mixing/placement.h"

namespace markstep::frontend {
namespace {

using torch::jit::Stack;

// An expanded tensor, such as an attention mask, is copied without its repeats.
at::Tensor copy_for_reading(const at::Tensor& tensor, c10::Device place) {
  if (tensor.requires_grad() || tensor.layout() != c10::kStrided ||
      tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() ||
      std::ranges::count(tensor.strides(), 0) == 0) {
    return tensor.to(place);
  }
  at::Tensor distinct = tensor;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.stride(axis) == 0 && tensor.size(axis) > 1) distinct = distinct.narrow(axis, 0, 1);
  }
  return distinct.to(place).expand(tensor.sizes());
}

class MixedCall {
 public:
  MixedCall(const OpRoles& roles, c10::Device place) : roles_(roles), place_(place) {}

  void run(const c10::OperatorHandle& op, Stack& stack) {
    const size_t first = stack.size() - roles_.roles.size();
    const bool updates_statistics =
        roles_.training_flag < 0 || stack[first + roles_.training_flag].toBool();
    for (size_t index = 0; index < roles_.roles.size(); ++index) {
      const Role role = roles_.roles[index];
      move(stack[first + index],
           role == Role::kStatistic && !updates_statistics ? Role::kRead : role);
    }
    op.callBoxed(stack);
    for (const Copy& written : written_) {
      write_back(written);
      for (size_t index = first; index < stack.size(); ++index) {
        if (stack[index].isTensor() && stack[index].toTensor().is_same(written.copy))
          stack[index] = written.original;
      }
    }
  }

 private:
  struct Copy {
    at::Tensor original, copy;
    Role role;
  };

  void move(c10::IValue& argument, Role role) {
    if (argument.isDevice() && argument.toDevice().is_xla() && place_.is_cpu()) argument = place_;
    if (role == Role::kLeftAlone) return;
    if (argument.isTensor()) {
      argument = moved(argument.toTensor(), role);
    } else if (argument.isList()) {
      // The caller may hold the same list.
      const c10::impl::GenericList items = argument.toList().copy();
      for (size_t index = 0; index < items.size(); ++index) {
        const c10::IValue& item = argument.toListRef()[index];
        if (item.isTensor()) items.set(index, moved(item.toTensor(), role));
      }
      argument = items;
    }
  }

  at::Tensor moved(const at::Tensor& tensor, Role role) {
    const c10::Device place = role == Role::kOnHost ? c10::kCPU : place_;
    if (!tensor.defined() || tensor.is_cpu() == place.is_cpu()) return tensor;
    if (role == Role::kRead || role == Role::kOnHost)
      return is_number(roles_, tensor) ? tensor : copy_for_reading(tensor, place);
    const auto known = std::ranges::find_if(
        written_, [&](const Copy& each) { return each.original.is_same(tensor); });
    if (known != written_.end()) return known->copy;
    written_.push_back({tensor, tensor.to(place), role});
    return written_.back().copy;
  }

  static void write_back(const Copy& written) {
    // In eager, autograd does not learn of the update of a statistic.
    std::optional<at::AutoDispatchBelowADInplaceOrView> unseen;
    if (written.role == Role::kStatistic) unseen.emplace();
    if (written.original.sym_sizes() != written.copy.sym_sizes())
      written.original.resize__symint(written.copy.sym_sizes());
    written.original.copy_(written.copy);
  }

  const OpRoles& roles_;
  c10::Device place_;
  std::vector<Copy> written_;
};

// In plain PyTorch this changes only the dtype, and returns the tensor itself if that is the same.
void cast_on_own_side(Stack& stack) {
  const c10::ScalarType dtype = torch::jit::pop(stack).toTensor().scalar_type();
  stack.back() = stack.back().toTensor().to(dtype);
}

// The two tensors must share memory afterwards, so the one that is set changes sides.
void set_across(const c10::OperatorHandle& op, size_t arity, Stack& stack) {
  const at::Tensor self = torch::jit::peek(stack, 0, arity).toTensor();
  const at::Tensor before = self.variable_data();
  self.set_data(torch::jit::peek(stack, 1, arity).toTensor().new_empty({0}, self.scalar_type()));
  try {
    op.callBoxed(stack);
  } catch (const c10::Error&) {
    self.set_data(before);
    throw;
  }
}

}  // namespace

void call_on(const c10::OperatorHandle& op, const OpRoles& roles, c10::Device place, Stack& stack) {
  if (roles.kind == OpKind::kTypeAs) return cast_on_own_side(stack);
  if (roles.kind == OpKind::kSet) return set_across(op, roles.roles.size(), stack);
  MixedCall(roles, place).run(op, stack);
}

}  // namespace markstep::frontend
