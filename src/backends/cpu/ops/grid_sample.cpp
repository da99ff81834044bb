#include "ir/composites/grid_sample.h"

#include "backends/cpu/emit/aten_kernel.h"

namespace markstep::cpu {
namespace {

// ATen's kernels read any strides, and check each point against the bounds of the input.
struct SamplingGrid {
  static Layout arrange(const auto& /*op*/, LayoutRequest& /*node*/) { return {}; }

  static Kernel kernel(const GridSample& op, const Site& site) {
    return aten_kernel(
        site, "grid_sampler_2d",
        {input_tensor(0), input_tensor(1), static_cast<int64_t>(op.how.interpolation),
         static_cast<int64_t>(op.how.padding), op.how.aligns_corners},
        {result_tensor()});
  }

  static Kernel kernel(const GridSampleGrad& op, const Site& site) {
    AtenTensors results{std::nullopt, result_tensor(0)};
    if (op.wants_input_grad) results[0] = result_tensor(1);
    return aten_kernel(
        site, "grid_sampler_2d_backward",
        {input_tensor(0), input_tensor(1), input_tensor(2),
         static_cast<int64_t>(op.how.interpolation), static_cast<int64_t>(op.how.padding),
         op.how.aligns_corners, Dims{op.wants_input_grad ? 1 : 0, 1}},
        results);
  }
};

}  // namespace

const Family kGridSampleFamily([](Implementations& all) {
  all.add<GridSample, SamplingGrid>();
  all.add<GridSampleGrad, SamplingGrid>();
});

}  // namespace markstep::cpu
