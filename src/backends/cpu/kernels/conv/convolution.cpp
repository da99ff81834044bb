#include "backends/cpu/kernels/conv/implicit_gemm.h"
#include "backends/cpu/kernels/conv/methods.h"
#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/kernels/winograd/winograd.h"

namespace markstep::kernels {
namespace {

// A 1x1 convolution with stride 1 is a matmul.
MatmulSpec as_matmul(const ConvolutionSpec& spec) {
  const int64_t pixels = spec.batch * spec.input.pixels();
  const int64_t in = spec.input.channels, out = spec.result.channels;
  const int64_t out_stride = spec.filter_strides[0], in_stride = spec.filter_strides[1];
  if (spec.direction == Direction::kForward) {
    return {1,
            pixels,
            out,
            in,
            {0, in, 1},
            {0, in_stride, out_stride},
            spec.partitioner,
            spec.precision};
  }
  if (spec.direction == Direction::kInputGrad) {
    return {1,
            pixels,
            in,
            out,
            {0, out, 1},
            {0, out_stride, in_stride},
            spec.partitioner,
            spec.precision};
  }
  return {1, out, in, pixels, {0, 1, out}, {0, in, 1}, spec.partitioner, spec.precision};
}

std::unique_ptr<Contraction> make_convolution(const ConvolutionSpec& spec) {
  if (spec.has_narrow_groups(kLanes)) return make_narrow_groups(spec);
  if (spec.direction == Direction::kBothGrads) return make_pointwise_grads(spec);
  if (spec.is_pointwise()) return make_matmul(as_matmul(spec));
  if (spec.precision.is_float32()) {
    if (auto winograd = winograd::make_if_faster(spec)) return winograd;
    if (auto by_samples = spec.is_of_volumes() ? nullptr : make_by_samples_if_faster(spec))
      return by_samples;
  }
  if (spec.direction == Direction::kFilterGrad) return make_filter_grad(spec);
  return std::make_unique<ImplicitGemm>(OrientedConvolution(spec));
}

bool sweeps_both_grads(const ConvolutionSpec& spec) {
  return spec.has_narrow_groups(kLanes) || (spec.is_pointwise() && pointwise_grads_pay(spec));
}

}  // namespace

void add_convolution(Kernels& table) {
  table.convolution = make_convolution;
  table.sweeps_both_grads = sweeps_both_grads;
}

}  // namespace markstep::kernels
