#include "backends/cpu/emit/aten_kernel.h"
#include "runtime/aten_node.h"
#include "runtime/host.h"

namespace markstep::cpu {
namespace {

struct Aten {
  static std::vector<int> overwrites(const AtenNode& op) { return op.written_inputs(); }

  static Kernel kernel(const AtenNode& op, const Site& site) {
    return [op, inputs = site.input_count(), threads = aten_threads(site)](kernels::Addresses at,
                                                                           ThreadPool& workers) {
      if (threads > 1) workers.rest();
      set_host_threads(threads);
      op.run(inputs, at);
    };
  }
};

}  // namespace

const Family kAtenFamily([](Implementations& all) {
  all.add<AtenNode, Aten>();
  all.add<CheckedAtenNode, Aten>();
});

}  // namespace markstep::cpu
