#include "backends/cpu/backend.h"

#include "backends/cpu/instruction_set.h"
#include "backends/cpu/passes/accumulate.h"
#include "backends/cpu/passes/checkpoint.h"
#include "backends/cpu/passes/cross_entropy.h"
#include "backends/cpu/passes/fold.h"
#include "backends/cpu/passes/fuse.h"
#include "backends/cpu/passes/join.h"
#include "backends/cpu/passes/key_heads.h"
#include "backends/cpu/passes/layout.h"
#include "backends/cpu/passes/lifetimes.h"
#include "backends/cpu/passes/linear.h"
#include "backends/cpu/passes/messages/messages.h"
#include "backends/cpu/passes/microbatches/microbatches.h"
#include "backends/cpu/passes/output_layer.h"
#include "backends/cpu/passes/pair.h"
#include "backends/cpu/passes/recompute.h"
#include "backends/cpu/passes/rotations.h"
#include "backends/cpu/passes/rows/skip_rows.h"
#include "backends/cpu/passes/scales.h"
#include "backends/cpu/passes/spectra/spectra.h"
#include "backends/cpu/passes/touched_rows.h"
#include "backends/cpu/passes/transposes.h"
#include "backends/cpu/passes/unalias.h"
#include "backends/cpu/run/kernel_times.h"
#include "backends/cpu/run/program.h"
#include "backends/cpu/target.h"
#include "ir/composites/attention.h"
#include "ir/composites/losses.h"
#include "ir/patterns.h"
#include "passes/legalise.h"
#include "passes/memory_plan.h"
#include "passes/receive_in_place.h"
#include "passes/schedule.h"
#include "passes/simplify.h"
#include "runtime/host.h"
#include "runtime/precision.h"
#include "support/environment.h"
#include "support/memory_budget.h"
#include "support/metrics.h"

namespace markstep::cpu {
namespace {

const Pipeline kPipeline = {
    // These two look for composites, which `legalise` expands.
    {"output_layer", fuse_output_layers},
    {"cross_entropy", fuse_cross_entropy},
    {"legalise", legalise, legalise},
    {"simplify", simplify},
    {"spectra", truncate_spectra},
    {"transposes", move_transposes},
    {"key_heads", share_key_heads},
    {"skip_rows", skip_rows},
    {"rotations", fuse_rotations},
    {"linear", extend_matmuls},
    {"scales", delay_scales},
    {"accumulate", accumulate_scatters},
    {"touched_rows", split_touched_rows},
    {"messages", fuse_messages},
    {"fold", fold_scales},
    {"pair", pair_gradients},  // Before `recompute` puts nodes between the two.
    {"checkpoint", checkpoint_segments},
    {"recompute", recompute},
    {"microbatches", split_batch},
    {"unalias", unalias_operands},
    {"layout", choose_layouts, choose_plain_layouts},  // Before fusion, which follows memory order.
    {"join", join_in_place},
    {"fuse", fuse, fuse_nothing},
    {"schedule", order_for_memory, order_as_recorded},
    {"receive", receive_in_place},
    {"memory", plan_memory, plan_memory_without_reuse},
};

// A program of under half a millisecond gains less from more threads than waking them costs, and
// they would take the core from the thread that records the next step.
bool is_small(const Plan& plan) {
  constexpr int64_t kMostMultiplications = 16 << 20;
  int64_t work = 0;
  for (const FusedKernel& kernel : plan.kernels) {
    // The cost of a byte, in multiplications. A core that counts none, such as a sort or an ATen
    // node, may do much work on few bytes.
    const int64_t multiplications = multiplications_of(plan, kernel);
    const int64_t each = kernel.core && multiplications == 0 ? 64 : 2;
    work += multiplications + each * bytes_of(plan, kernel);
    if (work > kMostMultiplications) return false;
  }
  return true;
}

// The bytes that a run allocates.
int64_t allocated_bytes(const Plan& plan) {
  int64_t total = plan.arena_bytes;
  for (size_t output = 0; output < plan.donated.size(); ++output) {
    const ValueId value = plan.root(plan.graph.outputs()[output].value);
    if (!plan.donated[output] && plan.allocations[value].kind == Allocation::Kind::kOutput)
      total += plan.graph.type(value).bytes();
  }
  return total;
}

// Checkpoints more and more of the step until it fits. If it never does, the smallest plan runs.
Plan plan_within_memory(const Graph& graph, const CompileOptions& options) {
  constexpr double kLeastIncrease = 0.1;
  const auto plan_with = [&](double share) {
    return kPipeline.run(
        Plan{graph, host_target(options.threads, options.highest_precision), options.reuse, share},
        PipelineOptions::from_environment());
  };
  Plan best = plan_with(0);
  const int64_t room = room_for_step(allocated_bytes(best), input_bytes(graph));
  const auto whole_arena = static_cast<double>(best.arena_bytes);
  for (double share = 0; allocated_bytes(best) > room && share < 1 && whole_arena > 0;) {
    share +=
        std::max(static_cast<double>(allocated_bytes(best) - room) / whole_arena, kLeastIncrease);
    Plan plan = plan_with(share);
    if (allocated_bytes(plan) < allocated_bytes(best)) best = std::move(plan);
  }
  static Counter& checkpointed = counter("CheckpointedPrograms");
  if (best.checkpointed_share > 0) checkpointed.add();
  static Counter& split = counter("MicrobatchedPrograms");
  if (best.has_microbatches) split.add();
  return best;
}

class CpuBackend final : public Backend {
 public:
  CompileOptions options() const override {
    return {host_threads(), environment::kSkip.value(), wants_highest_precision(),
            environment::kMemoryBudget.value() + ' ' + environment::kMicrobatches.value()};
  }

  std::shared_ptr<const Program> compile(const Graph& graph,
                                         const CompileOptions& options) override {
    Plan plan = plan_within_memory(graph, options);
    plan.is_small = is_small(plan);
    if (plan.is_small) plan.target.threads = 1;
    return make_program(std::move(plan), workspace_);
  }

  std::vector<NodeId> scalars_to_fix(const Graph& graph) const override {
    return starts_of_halves(graph);
  }

  // The output layer and the skipping of padded rows both need the backward pass.
  bool gains_from_both_passes(const Graph& graph) const override {
    bool gains = false;
    for (NodeId node = 0; node < graph.node_count(); ++node) {
      if (is_any_of<AttentionGrads, NllLossGrad>(graph.op(node))) return false;
      const auto* attention = graph.op(node).as<Attention>();
      gains |= is_large_loss(graph, node) || (attention != nullptr && attention->has_mask);
    }
    return gains;
  }

  void release_memory() override { workspace_.end_threads(); }
  void forget_threads() override { workspace_.forget_threads(); }

 private:
  Workspace workspace_;
};

}  // namespace

const Pipeline& pipeline() { return kPipeline; }

std::unique_ptr<Backend> make_backend() {
  // Wrong settings are refused at once, before there is any work to lose.
  chosen_kernels();
  asked_microbatches();
  memory_budget();
  return std::make_unique<CpuBackend>();
}

}  // namespace markstep::cpu
