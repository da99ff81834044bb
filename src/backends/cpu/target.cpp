#include "backends/cpu/target.h"

#include "backends/cpu/emit/implementation.h"

namespace markstep::cpu {
namespace {

Support support(const Op& op, InputTypes inputs, const Target& target) {
  if (const Implementation* implementation = Implementations::find(op))
    return implementation->support ? implementation->support(op, inputs, target) : Support::kNative;
  return op.is(kElementwise) || op.is(kReduction) ? Support::kNative : Support::kDecomposed;
}

Target::Features host_features() {
#ifdef __x86_64__
  return {.multiplies_bfloat16 = __builtin_cpu_supports("avx512bf16") != 0};
#else
  return {};
#endif
}

}  // namespace

Target host_target(int threads, bool highest_precision) {
  return {support, host_features(), threads, highest_precision};
}

}  // namespace markstep::cpu
