#include "backends/cpu/emit/implementation.h"
#include "ir/ops/reductions.h"

namespace markstep::cpu {
namespace {

struct Totalling {
  static Kernel kernel(const SoftmaxTotals& /*op*/, const Site& site) {
    return [size = matrix_size(site.type(0)), run = site.kernels.softmax_totals](
               kernels::Addresses at, ThreadPool& workers) {
      run(size, as<float>(at[0]), as<float>(at[1]), as<float>(at[2]), workers);
    };
  }
};

}  // namespace

const Family kSoftmaxFamily([](Implementations& all) { all.add<SoftmaxTotals, Totalling>(); });

}  // namespace markstep::cpu
