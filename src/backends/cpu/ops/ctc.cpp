#include "backends/cpu/emit/implementation.h"
#include "runtime/ctc_kernel.h"

namespace markstep::cpu {
namespace {

struct Aligning {
  static Kernel kernel(const auto& /*op*/, const Site& site) {
    return [ctc = CtcKernel(site.plan.graph, site.node)](kernels::Addresses at,
                                                         ThreadPool& workers) {
      // A state takes about as long as this many elements of a loop.
      constexpr int64_t kElementsPerState = 16;
      kernels::for_each_range(workers, ctc.samples(), kElementsPerState * ctc.states_per_sample(),
                              [&](int64_t first, int64_t last) {
                                for (; first < last; ++first) ctc.run(at, first);
                              });
    };
  }
};

}  // namespace

const Family kCtcFamily([](Implementations& all) {
  all.add<CtcLoss, Aligning>();
  all.add<CtcLossGrad, Aligning>();
});

}  // namespace markstep::cpu
