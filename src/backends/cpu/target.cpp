#include "backends/cpu/target.h"

#include <atomic>

#include "backends/cpu/bfloat16.h"
#include "backends/cpu/emit/implementation.h"

namespace markstep::cpu {
namespace {

// Each is 0 unless a test has made it up.
std::atomic<int64_t> assumed_l1 = 0, assumed_l2 = 0, assumed_l3 = 0;

Support support(const Op& op, InputTypes inputs, const Target& target) {
  if (const Implementation* implementation = Implementations::find(op))
    return implementation->support ? implementation->support(op, inputs, target) : Support::kNative;
  return op.is(kElementwise) || op.is(kReduction) ? Support::kNative : Support::kDecomposed;
}

}  // namespace

Target host_target(int threads, bool highest_precision) {
  Target target{support, {host_bfloat16()}, threads, highest_precision, topology()};
  const Caches assumed{assumed_l1, assumed_l2, assumed_l3};
  if (std::min({assumed.l1, assumed.l2, assumed.l3}) != 0) target.topology.caches = assumed;
  return target;
}

void assume_caches(std::optional<Caches> caches) {
  constexpr int64_t kLeastBytes = 1024, kMostBytes = int64_t{1} << 40;
  const auto [l1, l2, l3] = caches.value_or(Caches{0, 0, 0});
  MS_REQUIRE(
      !caches || (std::min({l1, l2, l3}) >= kLeastBytes && std::max({l1, l2, l3}) <= kMostBytes),
      "a cache has from 1 KiB to 1 TiB, but these have {}, {} and {} bytes", l1, l2, l3);
  assumed_l1 = l1;
  assumed_l2 = l2;
  assumed_l3 = l3;
}

kernels::Partitioner partitioner_of(const Target& target) {
  const Topology& machine = target.topology;
  kernels::Partitioner partitioner{target.threads, machine.caches};
  // While there is a core for each thread, its SMT siblings stay idle and leave it their caches.
  if (const int cores = machine.core_count(); target.threads <= cores) {
    const int64_t siblings = std::ssize(machine.processors) / cores;
    partitioner.caches.l1 *= siblings;
    partitioner.caches.l2 *= siblings;
  }
  return partitioner;
}

}  // namespace markstep::cpu
