// Transforms run on PyTorch's MKL. Where it has pocketfft in its place, they go through ATen.
#include "ir/ops/fft.h"

#include "backends/cpu/emit/aten_kernel.h"
#include "backends/cpu/emit/mkl_fft.h"

namespace markstep::cpu {
namespace {

struct FourierTransforming {
  // Both libraries work on signals that lie one after another.
  static Layout arrange(const Fft& op, LayoutRequest& node) {
    const Dims order = Fft::batch_first_order(op.axes, node.type(0).rank());
    node.require(0, Layout::of(node.type(0).shape, order));
    return Layout::of(node.result_shape(), order);
  }

  static Kernel kernel(const Fft& op, const Site& site) {
    if (Kernel direct = mkl_fft_kernel(op, site)) return direct;
    Dims batch_axes = Fft::batch_first_order(op.axes, site.result().rank());
    batch_axes.resize(batch_axes.size() - op.axes.size());
    const auto call = [&](std::string_view name, const AtenArgument& last) {
      return sliced_aten_kernel(site, batch_axes, name,
                                {input_tensor(0), op.axes, int64_t{op.normalisation}, last},
                                {result_tensor()});
    };
    if (op.kind == Fft::kToReal) return call("_fft_c2r", op.length);
    if (op.kind == Fft::kFromReal)
      return call("_fft_r2c", site.result().shape != site.type(0).shape);
    return call("_fft_c2c", op.kind == Fft::kForward);
  }
};

}  // namespace

const Family kFftFamily([](Implementations& all) { all.add<Fft, FourierTransforming>(); });

}  // namespace markstep::cpu
