// Our kernels pool float32, and ATen's do the rest.
#include "ir/ops/pooling.h"

#include "backends/cpu/emit/aten_kernel.h"
#include "backends/cpu/emit/spatial.h"
#include "ir/composites/average_pool.h"

namespace markstep::cpu {
namespace {

using kernels::Addresses;

// The `ceil_mode` with which ATen's pool of this input has this output.
bool rounds_up(const Windows& windows, const Type& input, const Type& output) {
  return windows.stops(input.shape) != spatial_sizes(output.shape);
}

struct MaxPooling {
  static Support support(const MaxPool& /*op*/, InputTypes in, const Target& /*target*/) {
    return widened_if_16_bit(in);
  }

  static Layout arrange(const MaxPool& /*op*/, LayoutRequest& node) {
    return arrange_in_format(node,
                             node.type(0).dtype == DType::kF32 || arrives_channels_last(node));
  }

  static Kernel kernel(const MaxPool& op, const Site& site) {
    const Windows& windows = op.windows;
    if (site.type(0).dtype != DType::kF32) {
      return aten_kernel(
          site, text("max_pool{}d_with_indices", windows.rank()),
          {input_tensor(0), windows.each(&Window::size), windows.each(&Window::stride),
           windows.each(&Window::padding), windows.each(&Window::dilation),
           rounds_up(windows, site.type(0), site.result())},
          {result_tensor(0), result_tensor(1)});
    }
    const WindowGeometry geometry(windows, site.type(0), site.result());
    const kernels::PoolSpec spec{site.type(0).shape[0], geometry.input,   geometry.result,
                                 geometry.rows,         geometry.columns, geometry.planes};
    return [spec, run = site.kernels.max_pool](Addresses at, ThreadPool& workers) {
      run(spec, as<float>(at[0]), as<float>(at[1]), as<int32_t>(at[2]), workers);
    };
  }
};

// ATen's kernel trusts its indices, so it is not safe on any data. Ours reads only the first axis's
// window, and so it serves any number of axes.
struct MaxUnpooling {
  static Support support(const MaxPoolGrad& /*op*/, InputTypes in, const Target& /*target*/) {
    return in[0].dtype == DType::kF64 ? Support::kDecomposed : widened_if_16_bit(in);
  }

  static Layout arrange(const MaxPoolGrad& /*op*/, LayoutRequest& node) {
    return arrange_in_format(node, true);
  }

  static Kernel kernel(const MaxPoolGrad& op, const Site& site) {
    const kernels::PoolSpec spec{
        site.result().shape[0], as_image(site.result()), as_image(site.type(0)), op.windows[0], {}};
    return [spec, run = site.kernels.max_pool_grad](Addresses at, ThreadPool& workers) {
      run(spec, as<float>(at[0]), as<int32_t>(at[1]), as<float>(at[2]), workers);
    };
  }
};

// ATen's gradients take the pool's input, but read only its shape. The result stands in for it.
struct Averaging {
  // Sums of float32 run on our resampling kernel, and their division fuses.
  static Support support(const auto& /*op*/, InputTypes in, const Target& /*target*/) {
    return in[0].dtype == DType::kF32 ? Support::kDecomposed : Support::kNative;
  }

  // Over three axes, ATen has only row-major kernels.
  static Layout arrange(const auto& op, LayoutRequest& node) {
    return arrange_in_format(node, op.sizes.rank() == 2 && arrives_channels_last(node));
  }

  template <bool kGrad>
  static Kernel kernel(const AveragePoolOp<kGrad>& op, const Site& site) {
    const Windows& windows = op.windows;
    const Type &input = kGrad ? site.result() : site.type(0),
               &output = kGrad ? site.type(0) : site.result();
    std::vector<AtenArgument> arguments{input_tensor(0),
                                        windows.each(&Window::size),
                                        windows.each(&Window::stride),
                                        windows.each(&Window::padding),
                                        rounds_up(windows, input, output),
                                        op.counts_padding,
                                        op.divisor == 0 ? AtenArgument(std::nullopt) : op.divisor,
                                        result_tensor()};
    if (kGrad) arguments.insert(arguments.begin() + 1, result_tensor());
    return aten_kernel(
        site, text(kGrad ? "avg_pool{}d_backward.grad_input" : "avg_pool{}d.out", windows.rank()),
        arguments);
  }

  static Kernel kernel(const AdaptivePool& op, const Site& site) {
    return aten_kernel(site, text("adaptive_avg_pool{}d.out", op.sizes.rank()),
                       {input_tensor(0), op.sizes, result_tensor()});
  }

  static Kernel kernel(const AdaptivePoolGrad& op, const Site& site) {
    if (op.sizes.rank() == 2) {
      return aten_kernel(site, "_adaptive_avg_pool2d_backward", {input_tensor(0), result_tensor()},
                         {result_tensor()});
    }
    return aten_kernel(site, "adaptive_avg_pool3d_backward.grad_input",
                       {input_tensor(0), result_tensor(), result_tensor()});
  }
};

}  // namespace

const Family kPoolingFamily([](Implementations& all) {
  all.add<MaxPool, MaxPooling>();
  all.add<MaxPoolGrad, MaxUnpooling>();
  all.add<AveragePool, Averaging>();
  all.add<AveragePoolGrad, Averaging>();
  all.add<AdaptivePool, Averaging>();
  all.add<AdaptivePoolGrad, Averaging>();
});

}  // namespace markstep::cpu
