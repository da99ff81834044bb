#include "ir/composites/softmax.h"

#include "backends/cpu/emit/implementation.h"

namespace markstep::cpu {
namespace {

struct SoftmaxRows {
  static Support support(const SoftmaxStatistics& /*op*/, InputTypes inputs,
                         const Target& /*target*/) {
    return inputs[0].dtype == DType::kF64 ? Support::kDecomposed : widened_if_16_bit(inputs);
  }

  // The kernel reads rows, so the reduced axis must be innermost in memory.
  static Layout arrange(const SoftmaxStatistics& op, LayoutRequest& node) {
    const Dims& shape = node.type(0).shape;
    Dims order = identity_order(shape.rank());
    std::rotate(order.begin() + op.axis, order.begin() + op.axis + 1, order.end());
    node.require(0, Layout::of(shape, order));
    return {};
  }

  static Kernel kernel(const SoftmaxStatistics& op, const Site& site) {
    const kernels::Matrix size{site.result().numel(), site.type(0).shape[op.axis]};
    return [size, run = site.kernels.softmax_totals](kernels::Addresses at, ThreadPool& workers) {
      run(size, as<float>(at[0]), as<float>(at[1]), as<float>(at[2]), workers);
    };
  }
};

}  // namespace

const Family kSoftmaxFamily([](Implementations& all) {
  all.add<SoftmaxStatistics, SoftmaxRows>();
});

}  // namespace markstep::cpu
