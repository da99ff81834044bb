#include "backends/cpu/run/kernel_events.h"

#include <algorithm>

#include "runtime/aten_node.h"
#include "runtime/torch_profile.h"
#include "support/events.h"

namespace markstep::cpu {
namespace {

// The scopes in which the kernel's nodes were recorded, other than the one that names it.
std::string other_scopes(const Plan& plan, std::span<const FusedKernel> kernels, const Job& job,
                         std::string_view own) {
  std::vector<std::string_view> scopes;
  for (const FusedKernel& kernel : kernels) {
    kernel.for_each_node([&](NodeId node) {
      const SourceLocationPtr place = job.locations.of(plan.graph.origin(node));
      if (place && place->scope != own && !place->scope.empty() &&
          std::ranges::count(scopes, place->scope) == 0) {
        scopes.push_back(place->scope);
      }
    });
  }
  return scopes.empty() ? "" : "also of " + joined(scopes, ", ");
}

}  // namespace

void run_observed(const Plan& plan, std::span<const FusedKernel> kernels, const KernelCost& cost,
                  const Job& job, int64_t held, c10::function_ref<void()> run) {
  const NodeId main = kernels[0].core.value_or(kernels[0].latest_node());
  const Op& op = plan.graph.op(main);
  const char* kind = as_aten_node(op) != nullptr ? "aten" : op.is(kWaits) ? "await" : "kernel";
  Span span(kind, cost.name, job.locations.of(plan.graph.origin(main)));
  if (span) {
    span->detail = other_scopes(plan, kernels, job, span->place.scope);
    span->flops = cost.flops;
    span->bytes = cost.bytes;
    span->memory =
        held + std::ranges::max_element(kernels, {}, &FusedKernel::live_bytes)->live_bytes;
    span->start = event_time();
  }
  if (!job.torch_profile) return run();
  run_in_profile(*job.torch_profile, "xla::" + cost.name, run);
}

}  // namespace markstep::cpu
