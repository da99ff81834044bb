#include "backends/cpu/backend.h"

#include "backends/cpu/instruction_set.h"
#include "backends/cpu/passes/cross_entropy.h"
#include "backends/cpu/passes/fold.h"
#include "backends/cpu/passes/fuse.h"
#include "backends/cpu/passes/join.h"
#include "backends/cpu/passes/layout.h"
#include "backends/cpu/passes/pair.h"
#include "backends/cpu/passes/recompute.h"
#include "backends/cpu/passes/unalias.h"
#include "backends/cpu/run/kernel_times.h"
#include "backends/cpu/run/program.h"
#include "backends/cpu/target.h"
#include "passes/legalise.h"
#include "passes/memory_plan.h"
#include "passes/schedule.h"
#include "passes/simplify.h"
#include "runtime/host.h"
#include "runtime/precision.h"
#include "support/environment.h"

namespace markstep::cpu {
namespace {

const Pipeline kPipeline = {
    {"cross_entropy", fuse_cross_entropy},  // It looks for composites, which `legalise` expands.
    {"legalise", legalise, legalise},
    {"simplify", simplify},
    {"fold", fold_scales},
    {"pair", pair_gradients},  // Before `recompute` puts nodes between the two.
    {"recompute", recompute},
    {"unalias", unalias_operands},
    {"layout", choose_layouts, choose_plain_layouts},  // Before fusion, which follows memory order.
    {"join", join_in_place},
    {"fuse", fuse, fuse_nothing},
    {"schedule", order_for_memory, order_as_recorded},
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

class CpuBackend final : public Backend {
 public:
  CompileOptions options() const override {
    return {host_threads(), environment::kSkip.value(), wants_highest_precision()};
  }

  std::shared_ptr<const Program> compile(const Graph& graph,
                                         const CompileOptions& options) override {
    Plan plan = kPipeline.run(
        Plan{graph, host_target(options.threads, options.highest_precision), options.reuse},
        PipelineOptions::from_environment());
    if (is_small(plan)) plan.target.threads = 1;
    return make_program(std::move(plan), workspace_);
  }

  void release_memory() override { workspace_.end_threads(); }
  void forget_threads() override { workspace_.forget_threads(); }

 private:
  Workspace workspace_;
};

}  // namespace

const Pipeline& pipeline() { return kPipeline; }

std::unique_ptr<Backend> make_backend() {
  chosen_kernels();  // A wrong MARKSTEP_ISA is refused at once.
  return std::make_unique<CpuBackend>();
}

}  // namespace markstep::cpu
