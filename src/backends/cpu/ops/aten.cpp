#include "backends/cpu/emit/aten_kernel.h"
#include "runtime/aten_node.h"
#include "runtime/host.h"

namespace markstep::cpu {
namespace {

struct Aten {
  static std::vector<int> overwrites(const AtenNode& op) {
    return {op.written_inputs().begin(), op.written_inputs().end()};
  }

  static Kernel kernel(const AtenNode& op, const Site& site) {
    std::vector<int64_t> input_bytes;
    for (size_t input = 0; input < site.input_count(); ++input) {
      input_bytes.push_back(site.type(input).bytes());
    }
    const int threads = aten_threads(site);
    return [op, input_bytes, threads](kernels::Addresses at, ThreadPool& workers) {
      if (threads > 1) workers.rest();
      set_host_threads(threads);
      op.run(input_bytes, at);
    };
  }
};

}  // namespace

const Family kAtenFamily([](Implementations& all) { all.add<AtenNode, Aten>(); });

}  // namespace markstep::cpu
