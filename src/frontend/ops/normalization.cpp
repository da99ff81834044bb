// Layer, RMS, group and weight norms.
#include <cfloat>

#include "frontend/lowering/lowering.h"
#include "frontend/ops/norm_parameters.h"
#include "ir/composites/norms.h"
#include "ir/composites/operands.h"
#include "ir/composites/statistics.h"

namespace markstep::frontend {
namespace {

// The last axes of the input, if their sizes are `normalized`.
std::optional<Dims> layer_axes(const Tensor& input, const Dims& normalized) {
  const int64_t first = input.rank() - normalized.rank();
  if (normalized.empty() || first < 0 ||
      !std::equal(normalized.begin(), normalized.end(), input.shape().begin() + first)) {
    return std::nullopt;
  }
  return axes_from(first, input.rank());
}

Dims statistic_shape(const Tensor& input, const Dims& axes) {
  return reduced({input.dtype(), input.shape()}, axes).shape;
}

// A norm's gradients for an input with no elements, whose parameters have this shape.
Values zero_gradients(Call& call, const Tensor& input, const Dims& shape) {
  const Value zero = constant(call.graph(), input.dtype(), 0);
  return {broadcast(zero, input.shape()), broadcast(zero, shape), broadcast(zero, shape)};
}

Outcome lower_layer_norm(Call& call, const Tensor& input, const Dims& normalized,
                         const NormParameter& weight, const NormParameter& bias, double epsilon) {
  const auto axes = layer_axes(input, normalized);
  const auto dtype = parameter_dtype(input, normalized, {&weight, &bias});
  if (!axes || !dtype) return kDecline;
  const Value x = input.value(), scale = value_if_present(weight), shift = value_if_present(bias);
  const Values statistics =
      emit_all(NormStatistics{*axes}, {x, call.scalar(epsilon, opmath_dtype(x.dtype()))});
  const Value mean = statistics[0], rstd = statistics[2];
  const Result output = contiguous(normalize(x, mean, rstd, scale, shift));
  const Result saved_mean = contiguous(cast(mean, *dtype));
  return give(output, saved_mean, contiguous(cast(rstd, *dtype)));
}

Outcome lower_layer_norm_backward(Call& call, const AnyTensor& gradient, const AnyTensor& input,
                                  const Dims& normalized, const AnyTensor& mean,
                                  const AnyTensor& rstd, const NormParameter& weight,
                                  const NormParameter& bias, const Dims& wanted) {
  const auto axes = layer_axes(input, normalized);
  const auto dtype = parameter_dtype(input, normalized, {&weight, &bias});
  if (!axes || !dtype || !has_type(gradient, input.dtype(), input.shape()) ||
      !has_type(mean, *dtype, statistic_shape(input, *axes)) ||
      !has_type(rstd, *dtype, mean.shape()) || (wanted[1] != 0 && !weight) ||
      (wanted[2] != 0 && !bias) || (!weight && *dtype != input.dtype())) {
    return kDecline;
  }
  const Values grads = input.is_empty()
                           ? zero_gradients(call, input, normalized)
                           : emit_all(LayerNormGrads{axes->front(), true, weight.has_value()},
                                      present({gradient.value(), input.value(), mean.value(),
                                               rstd.value(), value_if_present(weight)}));
  return wanted_gradients(wanted, contiguous(grads[0]), grads, *dtype, normalized);
}

bool suits_rms_norm(const Tensor& input, const NormParameter& weight, const Dims& normalized) {
  return is_floating(input.dtype()) &&
         (!weight || (is_floating(weight->dtype()) && weight->shape() == normalized));
}

Outcome lower_rms_norm(Call& call, const Tensor& input, const Dims& normalized,
                       const NormParameter& weight, std::optional<double> epsilon) {
  const auto axes = layer_axes(input, normalized);
  if (!axes || !suits_rms_norm(input, weight, normalized)) return kDecline;
  const Value x = input.value(), scale = value_if_present(weight);
  const DType wide = opmath_dtype(x.dtype());
  const double default_epsilon = wide == DType::kF64 ? DBL_EPSILON : FLT_EPSILON;
  const Value rstd =
      emit(RmsStatistics{*axes}, {x, call.scalar(epsilon.value_or(default_epsilon), wide)});
  return give(in_format(normalize(x, {}, rstd, scale, {}), input.suggests_channels_last()),
              contiguous(rstd));
}

// ATen has no CPU kernel for this op, so it takes empty tensors too.
Outcome lower_rms_norm_backward(Call& call, const AnyTensor& gradient, const AnyTensor& input,
                                const Dims& normalized, const AnyTensor& rstd,
                                const std::optional<AnyTensor>& any_weight, const Dims& wanted) {
  const NormParameter weight = any_weight;
  const auto axes = layer_axes(input, normalized);
  if (!axes || !suits_rms_norm(input, weight, normalized) ||
      !has_type(gradient, input.dtype(), input.shape()) || (wanted[1] != 0 && !weight) ||
      !has_type(rstd, opmath_dtype(input.dtype()), statistic_shape(input, *axes))) {
    return kDecline;
  }
  const Values grads =
      input.is_empty()
          ? zero_gradients(call, input, normalized)
          : emit_all(
                LayerNormGrads{axes->front(), false, weight.has_value()},
                present({gradient.value(), input.value(), rstd.value(), value_if_present(weight)}));
  return wanted_gradients(wanted, contiguous(grads[0]), grads,
                          weight ? weight->dtype() : input.dtype(), normalized);
}

bool has_groups(const Tensor& input, int64_t samples, int64_t channels, int64_t positions,
                int64_t groups) {
  return input.rank() >= 2 && input.shape()[0] == samples && input.shape()[1] == channels &&
         product(std::span(input.shape()).subspan(2)) == positions && groups > 0 &&
         channels % groups == 0;
}

Outcome lower_group_norm(Call& call, const Tensor& input, const NormParameter& weight,
                         const NormParameter& bias, int64_t samples, int64_t channels,
                         int64_t positions, int64_t groups, double epsilon) {
  const auto dtype = parameter_dtype(input, {channels}, {&weight, &bias});
  if (!dtype || !has_groups(input, samples, channels, positions, groups)) return kDecline;
  const Value x = input.value();
  const Value mean =
      emit(GroupStatistics{groups}, {x, call.scalar(epsilon, opmath_dtype(x.dtype()))});
  const Value rstd = mean.next(), channel_mean = for_each_channel(mean, x.shape()),
              channel_rstd = for_each_channel(rstd, x.shape()),
              scale = along_channels(weight, input), shift = along_channels(bias, input);
  const Result output = in_format(normalize(x, channel_mean, channel_rstd, scale, shift),
                                  input.suggests_channels_last());
  const Result saved_mean = contiguous(cast(mean, *dtype));
  return give(output, saved_mean, contiguous(cast(rstd, *dtype)));
}

// In float64 the gradients run on ATen's kernel, which in PyTorch 2.11 needs a weight.
Value weight_or_ones(Call& call, const NormParameter& weight, const Tensor& input) {
  if (weight) return along_channels(weight, input);
  Dims shape(input.rank(), 1);
  shape[1] = input.shape()[1];
  return broadcast(constant(call.graph(), input.dtype(), 1), shape);
}

Outcome lower_group_norm_backward(Call& call, const AnyTensor& gradient, const AnyTensor& input,
                                  const AnyTensor& mean, const AnyTensor& rstd,
                                  const NormParameter& weight, int64_t samples, int64_t channels,
                                  int64_t positions, int64_t groups, const Dims& wanted) {
  const auto dtype = parameter_dtype(input, {channels}, {&weight});
  if (!dtype || !has_groups(input, samples, channels, positions, groups) ||
      !has_type(gradient, input.dtype(), input.shape()) ||
      !has_type(mean, *dtype, {samples, groups}) || !has_type(rstd, *dtype, mean.shape())) {
    return kDecline;
  }
  const Values grads =
      input.is_empty()
          ? zero_gradients(call, input, {channels})
          : emit_all(GroupNormGrads{}, {gradient.value(), input.value(), mean.value(), rstd.value(),
                                        weight_or_ones(call, weight, input)});
  return wanted_gradients(wanted, in_format(grads[0], input.suggests_channels_last()), grads,
                          *dtype, {channels});
}

// Weight norm gives each slice of `direction` along `dim` the length that `length` has for it.
bool suits_weight_norm(const Tensor& direction, const Tensor& length, int64_t dim) {
  return is_floating(direction.dtype()) && length.dtype() == direction.dtype() &&
         direction.rank() > 0 && (dim == 0 || dim == direction.rank() - 1) &&
         product(length.shape()) == direction.shape()[dim] && length.is_contiguous();
}

Outcome lower_weight_norm(Call& /*call*/, const Tensor& direction, const Tensor& length,
                          int64_t dim) {
  if (!suits_weight_norm(direction, length, dim)) return kDecline;
  const Value v = direction.value();
  const DType wide = opmath_dtype(v.dtype());
  const Value norm = emit(VectorNorm{axes_except(dim, v.rank()), 2}, {cast(v, wide)});
  const Value scale = reshape(cast(length.value(), wide), norm.shape()) / norm;
  const Result weight = contiguous(normalize(v, {}, scale, {}, {}));
  return give(weight, Result{reshape(norm, length.shape()), length.strides()});
}

Outcome lower_weight_norm_backward(Call& /*call*/, const Tensor& gradient, const Tensor& direction,
                                   const Tensor& length, const Tensor& norms, int64_t dim) {
  const DType dtype = direction.dtype(), wide = opmath_dtype(dtype);
  if (!suits_weight_norm(direction, length, dim) || !has_type(gradient, dtype, direction.shape()) ||
      !has_type(norms, wide, length.shape()) || !direction.is_contiguous() ||
      !norms.is_contiguous()) {
    return kDecline;
  }
  const Value grad = cast(gradient.value(), wide), v = cast(direction.value(), wide);
  const Value products = sum(grad * v, axes_except(dim, v.rank()));
  const Value norm = reshape(norms.value(), products.shape());
  const Value length_grad = products / norm;
  const Value scale = reshape(cast(length.value(), wide), norm.shape()) / norm;
  const Value slope = -(length_grad / norm);
  const Result direction_grad = contiguous(cast(mul_add(v, slope, grad) * scale, dtype));
  return give(direction_grad, rounded_result(length_grad, dtype, length.shape()));
}

}  // namespace

const Family kNormalizationFamily([](Lowerings& ops) {
  ops.add("native_layer_norm", lower_layer_norm);
  ops.add("native_layer_norm_backward", lower_layer_norm_backward);
  ops.add("_fused_rms_norm", lower_rms_norm);
  ops.add("_fused_rms_norm_backward", lower_rms_norm_backward);
  ops.add("native_group_norm", lower_group_norm);
  ops.add("native_group_norm_backward", lower_group_norm_backward);
  ops.add("_weight_norm_interface", lower_weight_norm);
  ops.add("_weight_norm_interface_backward", lower_weight_norm_backward);
});

}  // namespace markstep::frontend
