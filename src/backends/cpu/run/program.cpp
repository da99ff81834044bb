#include "backends/cpu/run/program.h"

#include <algorithm>

#include "backends/cpu/emit/horizontal_fusion.h"
#include "backends/cpu/run/bound_program.h"
#include "ir/ops/movement.h"
#include "ir/ops/sources.h"

namespace markstep::cpu {

BoundProgram::BoundProgram(Plan finished, Workspace& shared)
    : plan(std::move(finished)), workspace(shared), first_writes(plan.donated.size(), SIZE_MAX) {
  for (const Output& output : plan.graph.outputs()) {
    types_.push_back(plan.graph.type(output.value));
    output_allocations.push_back(plan.allocations[plan.root(output.value)]);
  }
  for (size_t first = 0, count = 0; first < plan.kernels.size(); first += count) {
    count = count_independent_kernels(plan, first);
    add_kernel(std::span(plan.kernels).subspan(first, count));
  }
  find_risks();
  find_extended_inputs();
  // The cache holds a program for long, and these are a third of its size.
  plan.accesses = std::vector<Access>();
  plan.graph.shrink_to_fit();
}

Program::Footprint BoundProgram::footprint() const {
  Footprint found{0, plan.arena_bytes, std::ssize(kernels) * int64_t{sizeof(BoundKernel)}};
  for (size_t index = 0; index < types_.size(); ++index) {
    if (plan.donated[index]) found.reused_bytes += types_[index].bytes();
  }
  return found;
}

Location BoundProgram::locate_written(ValueId root) const {
  const Allocation allocation = plan.allocations[root];
  if (allocation.kind == Allocation::Kind::kOutput) return {output_base(allocation.at), 0};
  if (allocation.at >= 0) return {kArena, allocation.at};
  const auto block = std::ranges::lower_bound(plan.block_offsets, allocation.at, std::greater());
  return {block_base(block - plan.block_offsets.begin()), allocation.at - *block};
}

void BoundProgram::add_kernel(std::span<const FusedKernel> fused) {
  std::vector<ValueId> writes;
  for (const FusedKernel& kernel : fused)
    writes.insert(writes.end(), kernel.writes.begin(), kernel.writes.end());
  const auto is_empty = [&](ValueId value) { return plan.graph.type(value).numel() == 0; };
  if (!fused[0].is(plan.graph, kFallible) && std::ranges::all_of(writes, is_empty)) return;
  for (const ValueId value : writes) {
    if (largest == kNoValue || plan.graph.type(value).bytes() > plan.graph.type(largest).bytes())
      largest = value;
    const Allocation allocation = plan.allocations[value];
    if (allocation.kind != Allocation::Kind::kOutput) continue;
    first_writes[allocation.at] = std::min(first_writes[allocation.at], kernels.size());
  }
  EmittedKernel built = emit_kernels(plan, fused);
  BoundKernel bound{std::move(built.kernel), {}, std::move(writes), fused};
  bound.operands.reserve(built.operands.size());
  for (const ValueId operand : built.operands) bound.operands.push_back(bind(operand));
  kernels.push_back(std::move(bound));
}

void BoundProgram::find_risks() {
  std::vector<int64_t> first_risk_from(kernels.size() + 1, kNoFailure);
  for (size_t index = kernels.size(); index-- > 0;) {
    const FusedKernel& kernel = kernels[index].fused[0];
    first_risk_from[index] = first_risk_from[index + 1];
    if (!kernel.is(plan.graph, kFallible)) continue;
    first_risk_from[index] =
        std::min<int64_t>(first_risk_from[index], plan.graph.origin(*kernel.core));
    checked_kernels = std::max(checked_kernels, index + 1);
  }
  for (const size_t kernel : first_writes)
    first_open_risks.push_back(first_risk_from[std::min(kernel, kernels.size())]);
}

void BoundProgram::find_extended_inputs() {
  extended_inputs.assign(types_.size(), -1);
  for (const auto [output, input] : plan.reuse.extensions) {
    const ValueId whole = plan.graph.outputs()[output].value;
    const auto* concat = plan.graph.op_of(whole).as<Concat>();
    const Type& type = types_[output];
    // New elements come after the old ones only along the outermost axis.
    if (concat != nullptr && !plan.donated[output] &&
        type.strides()[concat->axis] * type.shape[concat->axis] == type.numel()) {
      extended_inputs[output] = input;
    }
  }
}

bool BoundProgram::starts_with_input(size_t output) const {
  const ValueId first =
      plan.graph.inputs(plan.graph.producer(plan.graph.outputs()[output].value))[0];
  const auto* input = plan.graph.op_of(first).as<Input>();
  return input != nullptr && input->index == extended_inputs[output] &&
         same_strides(input->type.shape, input->type.strides(), types_[output].strides());
}

Location BoundProgram::locate(ValueId root) {
  const Op& op = plan.graph.op_of(root);
  constexpr int64_t kElementBytes = sizeof(Element);
  if (const auto* input = op.as<Input>()) return {output_base(types_.size()) + input->index, 0};
  if (const auto* scalar = op.as<Scalar>()) return {kScalars, scalar->index * kElementBytes};
  if (const auto* constant = op.as<Constant>()) {
    constants.push_back(Element::of(constant->dtype, constant->value));
    return {kConstants, (std::ssize(constants) - 1) * kElementBytes};
  }
  return locate_written(root);
}

Binding BoundProgram::bind(ValueId value) {
  const Access& access = plan.accesses[value];
  Binding binding{locate(access.root), {}};
  for (const Access::Shift& shift : access.shifts) {
    binding.shifts.emplace_back(locate(shift.count),
                                shift.stride * size_of(plan.graph.type(value).dtype));
  }
  return binding;
}

std::shared_ptr<const Program> make_program(Plan plan, Workspace& workspace) {
  return std::make_shared<BoundProgram>(std::move(plan), workspace);
}

}  // namespace markstep::cpu
