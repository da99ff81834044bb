// Sorts and scans run on ATen's kernels, which take any strides and are safe on any data.
#include "ir/ops/sort.h"

#include "backends/cpu/emit/aten_kernel.h"
#include "ir/ops/scan.h"

namespace markstep::cpu {
namespace {

struct AlongOneAxis {
  static Layout arrange(const auto& /*op*/, LayoutRequest& node) {
    return node.follow_inputs(node.result_shape());
  }

  static Kernel kernel(const Sort& op, const Site& site) {
    return aten_kernel(
        site, "sort.values_stable",
        {input_tensor(0), op.stable, op.axis, op.descending, result_tensor(0), result_tensor(1)});
  }

  static Kernel kernel(const TopK& op, const Site& site) {
    return aten_kernel(site, "topk.values",
                       {input_tensor(0), op.k, op.axis, op.largest, op.sorted, result_tensor(0),
                        result_tensor(1)});
  }

  static Kernel kernel(const Scan& op, const Site& site) {
    return aten_kernel(site, op.function == Function::kAdd ? "cumsum.out" : "cumprod.out",
                       {input_tensor(0), op.axis, site.result().dtype, result_tensor()});
  }
};

struct Searching {
  static Kernel kernel(const SearchSorted& op, const Site& site) {
    return aten_kernel(site, "searchsorted.Tensor_out",
                       {input_tensor(0), input_tensor(1), false, op.after_equals, std::nullopt,
                        std::nullopt, result_tensor()});
  }
};

}  // namespace

const Family kSortFamily([](Implementations& all) {
  all.add<Sort, AlongOneAxis>();
  all.add<TopK, AlongOneAxis>();
  all.add<SearchSorted, Searching>();
  all.add<Scan, AlongOneAxis>();
});

}  // namespace markstep::cpu
