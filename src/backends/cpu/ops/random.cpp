#include "ir/ops/random.h"

#include "backends/cpu/emit/implementation.h"

namespace markstep::cpu {
namespace {

struct Drawing {
  static Kernel kernel(const Bernoulli& /*op*/, const Site& site) {
    return [count = site.result().numel(), run = site.kernels.bernoulli](kernels::Addresses at,
                                                                         ThreadPool& workers) {
      run(*as<uint64_t>(at[0]), *as<float>(at[1]), count, as<uint8_t>(at[2]), workers);
    };
  }
};

}  // namespace

const Family kRandomFamily([](Implementations& all) { all.add<Bernoulli, Drawing>(); });

}  // namespace markstep::cpu
