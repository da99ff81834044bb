// ATen transforms by MKL or by pocketfft, whichever PyTorch was built with.
#include "ir/ops/fft.h"

#include "backends/cpu/emit/aten_kernel.h"

namespace markstep::cpu {
namespace {

struct FourierTransforming {
  // ATen reads any strides. It allocates its result, and MKL's has the transformed axes innermost.
  static Layout arrange(const Fft& op, LayoutRequest& node) {
    const Dims& shape = node.result_shape();
    return Layout::of(shape, Fft::batch_first_order(op.axes, shape.rank()));
  }

  static Kernel kernel(const Fft& op, const Site& site) {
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
