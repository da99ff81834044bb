// Our kernels multiply float32, and ATen's multiply every other dtype.
#include "ir/ops/matmul.h"

#include "backends/cpu/emit/aten_kernel.h"
#include "backends/cpu/emit/library_contractions.h"
#include "ir/composites/addmm.h"

namespace markstep::cpu {
namespace {

// Both our packing and ATen read any strides, so an operand is never copied.
struct AnyMatmul {
  static Layout arrange(const auto& /*op*/, LayoutRequest& /*node*/) { return {}; }

  static int64_t multiplications(const auto& /*op*/, const Site& site) {
    return site.result().numel() * site.type(0).shape.back();
  }

  static bool is_batched(const Site& site) { return site.result().rank() == 3; }
};

struct Multiplying : AnyMatmul {
  static Support support(const Matmul& /*op*/, InputTypes in, const Target& target) {
    return multiplies_in_float32(in[0].dtype, target) ? Support::kWidened : Support::kNative;
  }

  static kernels::MatmulSpec spec(const Site& site) {
    const Dims &a = site.type(0).shape, &result = site.result().shape;
    const auto strides = [&](size_t input) {
      const Dims& all = site.strides(input);
      return std::array{is_batched(site) ? all[0] : 0, all.end()[-2], all.back()};
    };
    return {is_batched(site) ? a[0] : 1,
            result.end()[-2],
            result.back(),
            a.back(),
            strides(0),
            strides(1),
            site.partitioner()};
  }

  static FusionWidths fusion_widths(const Matmul& /*op*/, const Site& site) {
    const kernels::MatmulSpec own = spec(site);
    if (site.result().dtype != DType::kF32 || !own.can_fuse() || library_is_faster(own)) return {};
    const Dims& a = site.type(0).shape;
    return {own.columns, same_strides(a, site.strides(0), row_major_strides(a)) ? own.depth : 0};
  }

  static std::unique_ptr<kernels::Contraction> contraction(const Matmul& /*op*/, const Site& site) {
    if (site.result().dtype != DType::kF32) return nullptr;
    const kernels::MatmulSpec own = spec(site);
    return library_is_faster(own) ? library_contraction(own) : site.kernels.matmul(own);
  }

  static Kernel kernel(const Matmul& /*op*/, const Site& site) {
    const std::vector<AtenArgument> arguments{input_tensor(0), input_tensor(1), result_tensor()};
    if (!is_batched(site)) return aten_kernel(site, "mm.out", arguments);
    // oneDNN, which multiplies 16-bit floats, would prepare a kernel for each size of slice.
    if (is_16_bit_float(site.result().dtype)) return aten_kernel(site, "bmm.out", arguments);
    return sliced_aten_kernel(site, {0}, "bmm.out", arguments);
  }
};

struct MultiplyingAndAdding : AnyMatmul {
  // Once it is decomposed, the addition is an epilogue of our float32 kernel.
  static Support support(const Addmm& /*op*/, InputTypes in, const Target& target) {
    return multiplies_in_float32(in[0].dtype, target) ? Support::kDecomposed : Support::kNative;
  }

  static Kernel kernel(const Addmm& /*op*/, const Site& site) {
    const auto factor = [&](Addmm::Operand operand) -> AtenArgument {
      if (Addmm::is_scaled(site.input_count())) return input_tensor(operand);
      return int64_t{1};
    };
    return aten_kernel(
        site, is_batched(site) ? "baddbmm.out" : "addmm.out",
        {input_tensor(Addmm::kAddend), input_tensor(Addmm::kA), input_tensor(Addmm::kB),
         factor(Addmm::kBeta), factor(Addmm::kAlpha), result_tensor()});
  }
};

}  // namespace

const Family kMatmulFamily([](Implementations& all) {
  all.add<Matmul, Multiplying>();
  all.add<Addmm, MultiplyingAndAdding>();
});

}  // namespace markstep::cpu
