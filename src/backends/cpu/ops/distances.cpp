// Decomposed, these ops would store every difference between two rows. ATen's kernels store none.
#include "ir/composites/distances.h"

#include "backends/cpu/emit/aten_kernel.h"

namespace markstep::cpu {
namespace {

struct MeasuringDistances {
  // The work grows faster than the operands, and the choice of a thread count must know that.
  static int64_t multiplications(const Cdist& /*op*/, const Site& site) {
    return terms(site, false);
  }
  static int64_t multiplications(const Pdist& /*op*/, const Site& site) {
    return terms(site, false);
  }
  static int64_t multiplications(const auto& /*gradient*/, const Site& site) {
    return terms(site, true);
  }

  static int64_t terms(const Site& site, bool is_gradient) {
    const Type &distances = is_gradient ? site.type(0) : site.result(),
               &rows = is_gradient ? site.result() : site.type(0);
    return distances.numel() * rows.shape.back();
  }

  static Kernel kernel(const Cdist& op, const Site& site) {
    constexpr int64_t kAlwaysMatmul = 1, kNeverMatmul = 2;
    return aten_kernel(
        site, "_cdist_forward",
        {input_tensor(0), input_tensor(1), op.p, op.allows_matmul ? kAlwaysMatmul : kNeverMatmul},
        {result_tensor()});
  }

  static Kernel kernel(const CdistGrad& op, const Site& site) {
    return aten_kernel(site, "_cdist_backward",
                       {input_tensor(0), input_tensor(1), input_tensor(2), op.p, input_tensor(3)},
                       {result_tensor()});
  }

  static Kernel kernel(const Pdist& op, const Site& site) {
    return aten_kernel(site, "_pdist_forward", {input_tensor(0), op.p}, {result_tensor()});
  }

  static Kernel kernel(const PdistGrad& op, const Site& site) {
    return aten_kernel(site, "_pdist_backward",
                       {input_tensor(0), input_tensor(1), op.p, input_tensor(2)},
                       {result_tensor()});
  }
};

}  // namespace

const Family kDistancesFamily([](Implementations& all) {
  all.add<Cdist, MeasuringDistances>();
  all.add<CdistGrad, MeasuringDistances>();
  all.add<Pdist, MeasuringDistances>();
  all.add<PdistGrad, MeasuringDistances>();
});

}  // namespace markstep::cpu
