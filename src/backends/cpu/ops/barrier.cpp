#include "ir/ops/barrier.h"

#include <numeric>

#include "backends/cpu/emit/strided_copy.h"

namespace markstep::cpu {
namespace {

// Each result keeps its input's layout. It takes over the input's memory unless something else
// still needs that, and only then is it a copy.
struct PassingThrough {
  static Layout arrange(const Barrier& op, LayoutRequest& node) {
    Layout first;
    for (int input = 0; input < op.count; ++input) {
      const Dims& shape = node.type(input).shape;
      const Layout layout = Layout::of(shape, memory_order(shape, node.strides(input)));
      node.require(input, layout);
      if (input == 0) {
        first = layout;
      } else {
        node.lay_out_result(input, layout);
      }
    }
    return first;
  }

  static std::vector<int> overwrites(const Barrier& op) {
    std::vector<int> inputs(op.count);
    std::iota(inputs.begin(), inputs.end(), 0);
    return inputs;
  }

  static Kernel kernel(const Barrier& op, const Site& site) {
    std::vector<int64_t> sizes(op.count);
    for (int input = 0; input < op.count; ++input) sizes[input] = site.type(input).bytes();
    return [sizes](kernels::Addresses at, ThreadPool& workers) {
      for (size_t input = 0; input < sizes.size(); ++input) {
        std::byte* result = at[sizes.size() + input];
        if (result != at[input]) fill_bytes(result, at[input], sizes[input], workers);
      }
    };
  }
};

}  // namespace

const Family kBarrierFamily([](Implementations& all) { all.add<Barrier, PassingThrough>(); });

}  // namespace markstep::cpu
