// The gradients of norms and of softmax in float64. Fused loops sum only float32, so decomposing
// these would store the terms of every sum. ATen's kernels store none.
#include "backends/cpu/emit/aten_kernel.h"
#include "ir/composites/norms.h"
#include "ir/composites/softmax.h"

namespace markstep::cpu {
namespace {

struct Float64Gradients {
  static Support if_float64(InputTypes inputs, bool aten_has_it = true) {
    return aten_has_it && inputs[0].dtype == DType::kF64 ? Support::kNative : Support::kDecomposed;
  }
  static Support support(const BatchNormGrads& op, InputTypes inputs, const Target& /*target*/) {
    return if_float64(inputs, op.is_training);
  }
  static Support support(const LayerNormGrads& op, InputTypes inputs, const Target& /*target*/) {
    return if_float64(inputs, op.has_mean && op.has_weight);
  }
  static Support support(const GroupNormGrads& /*op*/, InputTypes inputs,
                         const Target& /*target*/) {
    return if_float64(inputs);
  }
  static Support support(const SoftmaxGrad& /*op*/, InputTypes inputs, const Target& /*target*/) {
    return if_float64(inputs);
  }

  // ATen takes and gives a value for each channel as a vector.
  static AtenTensor by_channel(AtenTensor tensor, const Site& site) {
    tensor.view = {{site.type(1).shape[1]}, {1}};
    return tensor;
  }
  static AtenArgument channel_weight(bool has_weight, const Site& site) {
    if (!has_weight) return std::nullopt;
    return by_channel(input_tensor(4), site);
  }
  static AtenTensors channel_results(const Site& site) {
    return {result_tensor(0), by_channel(result_tensor(1), site),
            by_channel(result_tensor(2), site)};
  }
  static Dims all_wanted() { return {1, 1, 1}; }

  static Kernel kernel(const BatchNormGrads& op, const Site& site) {
    return aten_kernel(site, "native_batch_norm_backward",
                       {input_tensor(0), input_tensor(1), channel_weight(op.has_weight, site),
                        std::nullopt, std::nullopt, by_channel(input_tensor(2), site),
                        by_channel(input_tensor(3), site), true, 0.0, all_wanted()},
                       channel_results(site));
  }

  // ATen reads only the shape of the bias, so the weight stands in for it.
  static Kernel kernel(const LayerNormGrads& /*op*/, const Site& site) {
    return aten_kernel(site, "native_layer_norm_backward",
                       {input_tensor(0), input_tensor(1), site.type(4).shape, input_tensor(2),
                        input_tensor(3), input_tensor(4), input_tensor(4), all_wanted()},
                       {result_tensor(0), result_tensor(1), result_tensor(2)});
  }

  static Kernel kernel(const GroupNormGrads& /*op*/, const Site& site) {
    const Dims& shape = site.type(1).shape;
    return aten_kernel(site, "native_group_norm_backward",
                       {input_tensor(0), input_tensor(1), input_tensor(2), input_tensor(3),
                        by_channel(input_tensor(4), site), shape[0], shape[1],
                        product(std::span(shape).subspan(2)), site.type(2).shape[1], all_wanted()},
                       channel_results(site));
  }

  static Kernel kernel(const SoftmaxGrad& op, const Site& site) {
    return aten_kernel(site,
                       op.is_log ? "_log_softmax_backward_data.out" : "_softmax_backward_data.out",
                       {input_tensor(0), input_tensor(1), op.axis, DType::kF64, result_tensor()});
  }
};

}  // namespace

const Family kFloat64GradientsFamily([](Implementations& all) {
  all.add<BatchNormGrads, Float64Gradients>();
  all.add<LayerNormGrads, Float64Gradients>();
  all.add<GroupNormGrads, Float64Gradients>();
  all.add<SoftmaxGrad, Float64Gradients>();
});

}  // namespace markstep::cpu
