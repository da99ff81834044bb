#include "backends/cpu/emit/convolution_spec.h"
#include "backends/cpu/emit/implementation.h"
#include "backends/cpu/emit/library_contractions.h"
#include "ir/ops/convolution.h"
#include "ir/ops/matmul.h"

namespace markstep::cpu {
namespace {

using kernels::Direction;

struct Multiplying {
  // Packing reads any strides.
  static Layout arrange(const Matmul& /*op*/, LayoutRequest& /*node*/) { return {}; }

  static kernels::MatmulSpec spec(const Site& site) {
    const Dims &a = site.type(0).shape, &result = site.result().shape;
    const auto strides = [&](size_t input) {
      const Dims& all = site.strides(input);
      return std::array{all.rank() == 3 ? all[0] : 0, all.end()[-2], all.back()};
    };
    return {a.rank() == 3 ? a[0] : 1,
            result.end()[-2],
            result.back(),
            a.back(),
            strides(0),
            strides(1),
            site.threads};
  }

  static int64_t multiplications(const Matmul& /*op*/, const Site& site) {
    return site.result().numel() * site.type(0).shape.back();
  }

  static HookWidths hooks(const Matmul& /*op*/, const Site& site) {
    const kernels::MatmulSpec own = spec(site);
    if (!own.takes_hooks() || library_is_faster(own)) return {};
    const Dims& a = site.type(0).shape;
    return {own.columns, same_strides(a, site.strides(0), row_major_strides(a)) ? own.depth : 0};
  }

  static std::unique_ptr<kernels::Contraction> contraction(const Matmul& /*op*/, const Site& site) {
    const kernels::MatmulSpec own = spec(site);
    return library_is_faster(own) ? library_contraction(own) : site.kernels.matmul(own);
  }
};

template <Direction kDirection>
struct Convolving {
  static constexpr bool kIsForward = kDirection == Direction::kForward;
  static constexpr bool kToFilter = kDirection == Direction::kFilterGrad;
  static constexpr bool kToBoth = kDirection == Direction::kBothGrads;

  static Layout arrange(const auto& /*op*/, LayoutRequest& node) {
    node.require_channels_last(0);
    if (kToFilter || kToBoth) node.require_channels_last(node.input_count() - 1);
    if (kToBoth) node.lay_out_result(1, Layout::channels_last(node.result_shape(1)));
    return Layout::channels_last(node.result_shape());
  }

  // The kernels take no strides for these, so another layout would silently permute them.
  static void verify_layouts(const Site& site) {
    const auto verify = [](const Type& type, const Dims& strides) {
      MS_INVARIANT(same_strides(type.shape, strides, dense_strides(type.shape, {0, 2, 3, 1})),
                   "a convolution needs {} to be channels-last, but its strides are {}", type,
                   strides);
    };
    verify(site.type(0), site.strides(0));
    verify(site.result(), site.result().strides());
    const size_t last = site.input_count() - 1;
    if (kToFilter || kToBoth) verify(site.type(last), site.strides(last));
    if (kToBoth) verify(site.result(1), site.result(1).strides());
  }

  static kernels::ConvolutionSpec spec(const ConvolutionParams& how, const Site& site) {
    const Type& image = kIsForward ? site.type(0) : kToFilter ? site.type(1) : site.result();
    return convolution_spec(kDirection, how, image, kIsForward ? site.result() : site.type(0),
                            kToFilter ? site.result().strides() : site.strides(1),
                            site.plan.target);
  }

  static int64_t multiplications(const auto& op, const Site& site) {
    const kernels::ConvolutionSpec own = spec(op.how, site);
    return (kToBoth ? 2 : 1) * own.batch * own.result.elements() * own.taps() * own.image.channels /
           own.groups;
  }

  static HookWidths hooks(const auto& op, const Site& site) {
    if (kToFilter || library_is_faster(spec(op.how, site))) return {};
    const int64_t channels = site.result().shape[1];
    return {channels, site.type(0).shape[1], kToBoth ? channels : 0};
  }

  static std::unique_ptr<kernels::Contraction> contraction(const auto& op, const Site& site) {
    verify_layouts(site);
    const kernels::ConvolutionSpec own = spec(op.how, site);
    return library_is_faster(own) ? library_contraction(own) : site.kernels.convolution(own);
  }
};

}  // namespace

const Family kContractionsFamily([](Implementations& all) {
  all.add<Matmul, Multiplying>();
  all.add<Convolution, Convolving<Direction::kForward>>();
  all.add<ConvolutionInputGrad, Convolving<Direction::kInputGrad>>();
  all.add<ConvolutionFilterGrad, Convolving<Direction::kFilterGrad>>();
  all.add<ConvolutionGrads, Convolving<Direction::kBothGrads>>();
});

}  // namespace markstep::cpu
