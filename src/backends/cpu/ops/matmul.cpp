// Our kernels multiply float32 and 16-bit floats, and ATen's multiply every other dtype.
#include "backends/cpu/bfloat16.h"
#include "backends/cpu/emit/aten_kernel.h"
#include "backends/cpu/emit/library_contractions.h"
#include "backends/cpu/ops/linear.h"

namespace markstep::cpu {
namespace {

// Each of the three ops, as a `Linear`.
Linear options_of(const Matmul& /*op*/, const Site& site) { return {site.result().dtype}; }
Linear options_of(const Addmm& /*op*/, const Site& site) { return {site.result().dtype, true}; }
Linear options_of(const Linear& op, const Site& /*site*/) { return op; }

struct Multiplying {
  // Our kernel adds a bias before it rounds to 16 bits. Any other addition is an epilogue of a
  // float32 matmul.
  static Support support(const Addmm& /*op*/, InputTypes in, const Target& /*target*/) {
    const Type& addend = in[Addmm::kAddend];
    const bool is_bias = !Addmm::is_scaled(in.size()) && in[0].rank() == 2 && addend.rank() != 0 &&
                         addend.shape.back() == in[1].shape[1] && addend.numel() == in[1].shape[1];
    return is_bias && is_16_bit_float(addend.dtype) ? Support::kNative : Support::kDecomposed;
  }

  // Both our packing and ATen read any strides, so A and B are not copied.
  static Layout arrange(const Matmul& /*op*/, LayoutRequest& /*node*/) { return {}; }
  static Layout arrange(const Addmm& /*op*/, LayoutRequest& node) {
    node.require(Addmm::kAddend, {});
    return {};
  }
  static Layout arrange(const Linear& op, LayoutRequest& node) {
    if (op.has_thin_product) node.require_adjacent_columns(0);
    for (size_t input = 2; input < node.input_count() - (op.has_thin_product ? 1 : 0); ++input)
      node.require(input, {});
    return {};
  }

  static int64_t multiplications(const auto& /*op*/, const Site& site) {
    return site.result().numel() * site.type(0).shape.back();
  }
  static bool is_batched(const Site& site) { return site.result().rank() == 3; }

  static kernels::MatmulSpec spec(const Linear& how, const Site& site) {
    const Dims &a = site.type(0).shape, &result = site.result().shape;
    const auto strides = [&](size_t input) {
      const Dims& all = site.strides(input);
      return std::array{is_batched(site) ? all[0] : 0, all.end()[-2], all.back()};
    };
    kernels::MatmulSpec spec{.batch = is_batched(site) ? a[0] : 1,
                             .rows = result.end()[-2],
                             .columns = result.back(),
                             .depth = a.back(),
                             .a_strides = strides(0),
                             .b_strides = strides(1),
                             .partitioner = site.partitioner(),
                             .precision = precision_of(site.type(0).dtype, site.plan.target),
                             .skips_zeros = true};
    spec.precision.b_dtype = site.type(1).dtype;
    spec.precision.result_dtype = how.result_dtype;
    if (how.has_thin_product) {
      const Dims& steps = site.strides(how.thin_input() + 1);
      spec.thin = {site.type(how.thin_input()).shape[1], {steps[0], steps[1]}};
    }
    return spec;
  }

  static OptionalInputs optional_inputs(const auto& op, const Site& site) {
    const Linear how = options_of(op, site);
    return {.bias = how.has_bias ? size_t{2} : 0,
            .wanted_rows = how.has_wanted_rows ? how.wanted_rows_input() : 0,
            .thin_a = how.has_thin_product ? how.thin_input() : 0};
  }

  static FusionWidths fusion_widths(const auto& op, const Site& site) {
    const Type& a = site.type(0);
    if (!is_multiplied_by_us(a.dtype)) return {};
    const kernels::MatmulSpec own = spec(options_of(op, site), site);
    if (!own.can_fuse() || library_is_faster(own)) return {};
    const bool takes_prologue =
        same_strides(a.shape, site.strides(0), row_major_strides(a.shape)) &&
        own.depth * size_of(a.dtype) % sizeof(float) == 0;
    return {own.columns, takes_prologue ? own.depth : 0};
  }

  static std::unique_ptr<kernels::Contraction> contraction(const auto& op, const Site& site) {
    if (!is_multiplied_by_us(site.type(0).dtype)) return nullptr;
    const kernels::MatmulSpec own = spec(options_of(op, site), site);
    return library_is_faster(own) ? library_contraction(own) : site.kernels.matmul(own);
  }

  static Kernel kernel(const Matmul& /*op*/, const Site& site) {
    const std::vector<AtenArgument> arguments{input_tensor(0), input_tensor(1), result_tensor()};
    return is_batched(site) ? sliced_aten_kernel(site, {0}, "bmm.out", arguments)
                            : aten_kernel(site, "mm.out", arguments);
  }
};

const Family kMatmulFamily([](Implementations& all) {
  all.add<Matmul, Multiplying>();
  all.add<Addmm, Multiplying>();
  all.add<Linear, Multiplying>();
});

}  // namespace
}  // namespace markstep::cpu
