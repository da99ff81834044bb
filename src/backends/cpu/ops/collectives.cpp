#include <cstring>

#include "backends/cpu/emit/implementation.h"
#include "runtime/collective_nodes.h"

namespace markstep::cpu {
namespace {

// All replicas must agree on it, so it follows from the shape alone. It is that of filters.
Layout travelling_layout(const Dims& shape, bool keeps_positions) {
  return keeps_positions && shape.rank() == 4 ? Layout::channels_last(shape) : Layout{};
}

struct Starting {
  static Layout arrange(const StartTransfer& op, LayoutRequest& node) {
    for (size_t input = StartTransfer::kFirstTensor; input < node.input_count(); ++input)
      node.require(input, travelling_layout(node.type(input).shape, op.keeps_positions));
    return {};
  }

  static Kernel kernel(const StartTransfer& op, const Site& site) {
    std::vector<Type> types;
    for (size_t input = StartTransfer::kFirstTensor; input < site.input_count(); ++input) {
      const Type& type = site.type(input);
      types.push_back({type.dtype, type.shape, travelling_layout(type.shape, op.keeps_positions)});
    }
    return
        [types](kernels::Addresses at, ThreadPool& /*workers*/) { StartTransfer::run(types, at); };
  }
};

struct Awaiting {
  static Kernel kernel(const AwaitTransfers& /*op*/, const Site& site) {
    return [count = site.input_count()](kernels::Addresses at, ThreadPool& workers) {
      workers.rest();
      AwaitTransfers::run(count, at);
    };
  }
};

struct Receiving {
  static Layout arrange(const Received& op, LayoutRequest& /*node*/) {
    return travelling_layout(op.type.shape, op.keeps_positions);
  }

  static Kernel kernel(const Received& op, const Site& /*site*/) {
    return [op](kernels::Addresses at, ThreadPool& /*workers*/) {
      std::memcpy(at[2], op.data(at), op.type.bytes());
    };
  }
};

}  // namespace

const Family kCollectivesFamily([](Implementations& all) {
  all.add<StartTransfer, Starting>();
  all.add<AwaitTransfers, Awaiting>();
  all.add<Received, Receiving>();
});

}  // namespace markstep::cpu
