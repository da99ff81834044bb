// Each use of `x - mean` is written anew, because a shared one would have to be stored.
#include "ir/composites/norms.h"

#include "ir/composites/operands.h"
#include "ir/ops/views.h"

namespace markstep {
namespace {

// A norm's gradients, for a weight that is shared along `axes`.
Types norm_gradient_types(const Type& x, const Dims& axes) {
  const Type parameter = reduced({opmath_dtype(x.dtype), x.shape}, axes);
  return {{x.dtype, x.shape}, parameter, parameter};
}

// From one value for each sample and channel to [N,groups,channels of a group].
Value split_into_groups(Value by_channel, int64_t groups) {
  return reshape(by_channel, {by_channel.shape()[0], groups, by_channel.shape()[1] / groups});
}

}  // namespace

Dims axes_from(int64_t first, int64_t rank) {
  Dims axes;
  for (int64_t axis = first; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

Dims axes_except(int64_t axis, int64_t rank) {
  Dims axes = identity_order(rank);
  axes.erase(axes.begin() + axis);
  return axes;
}

Values NormStatistics::decompose(const Values& in) const {
  OpmathInputs inputs(in);
  const auto [mean, variance] = moments(inputs.next(), axes);
  return {mean, variance, rsqrt(variance + inputs.next())};
}

Value RmsStatistics::decompose(const Values& in) const {
  OpmathInputs inputs(in);
  const Value mean_square = mean(square(inputs.next()), axes);
  return rsqrt(mean_square + inputs.next());
}

// The pass over x finds each channel's moments, which suits any layout of x. A group's variance is
// the mean of its channels' variances plus the variance of their means.
Values GroupStatistics::decompose(const Values& in) const {
  OpmathInputs inputs(in);
  const Value x = inputs.next(), epsilon = inputs.next();
  const Dims positions = axes_from(2, x.rank());
  const MeanAndVariance channel =
      count_along(x, positions) == 1 ? MeanAndVariance{x, {}} : moments(x, positions);
  MeanAndVariance group = moments(split_into_groups(channel.mean, groups), {2});
  if (channel.variance)
    group.variance = group.variance + mean(split_into_groups(channel.variance, groups), {2});
  const Dims shape{x.shape()[0], groups};
  return {reshape(group.mean, shape), reshape(rsqrt(group.variance + epsilon), shape)};
}

Value for_each_channel(Value statistic, const Dims& x_shape) {
  const int64_t samples = x_shape[0], groups = statistic.shape()[1];
  Dims shape(x_shape.size(), 1);
  shape[0] = samples;
  shape[1] = x_shape[1];
  return reshape(
      broadcast(reshape(statistic, {samples, groups, 1}), {samples, groups, x_shape[1] / groups}),
      shape);
}

Value normalize(Value x, Value mean, Value rstd, Value weight, Value bias) {
  const Normalize op{static_cast<bool>(mean), static_cast<bool>(weight), static_cast<bool>(bias)};
  return emit(x.graph(), op, present({x, mean, rstd, weight, bias}));
}

Value Normalize::decompose(const Values& in) const {
  OpmathInputs inputs(in);
  const Value x = inputs.next(), mean = inputs.next(has_mean), rstd = inputs.next(),
              weight = inputs.next(has_weight), bias = inputs.next(has_bias);
  // Where rstd times the weight is smaller than x, that product saves a multiplication per element.
  Dims joint = rstd.shape();
  const bool merges =
      weight && broadcast_into(joint, weight.shape()) && product(joint) < x.type().numel();
  const Value scale = merges ? rstd * weight : weight ? weight : rstd;
  Value centered = mean ? x - mean : x;
  if (weight && !merges) centered = centered * rstd;
  return bias ? mul_add(centered, scale, bias) : centered * scale;
}

Types BatchNormGrads::infer(InputTypes in) {
  return norm_gradient_types(in[1], axes_except(1, in[1].rank()));
}

Values BatchNormGrads::decompose(const Values& in) const {
  OpmathInputs inputs(in);
  const Value grad = inputs.next(), x = inputs.next(), mean = inputs.next(), rstd = inputs.next(),
              weight = inputs.next(has_weight);
  const Dims axes = axes_except(1, x.rank());
  const Value bias_grad = sum(grad, axes);
  const Value weight_grad = sum(grad * (x - mean), axes) * rstd;
  Value centered = grad;
  if (is_training) {
    const double count = count_along(x, axes);
    centered = mul_add(x - mean, weight_grad * rstd / -count, grad - bias_grad / count);
  }
  return {centered * (weight ? rstd * weight : rstd), weight_grad, bias_grad};
}

Types LayerNormGrads::infer(InputTypes in) const {
  return norm_gradient_types(in[1], identity_order(first_axis));
}

Values LayerNormGrads::decompose(const Values& in) const {
  OpmathInputs inputs(in);
  const Value grad = inputs.next(), x = inputs.next(), center = inputs.next(has_mean),
              rstd = inputs.next(), weight = inputs.next(has_weight);
  const auto standardized = [&] { return (center ? x - center : x) * rstd; };
  const auto weighted = [&] { return weight ? grad * weight : grad; };
  const Dims batch_axes = identity_order(first_axis), axes = axes_from(first_axis, x.rank());

  // The first pass over memory finds the sums, and the second uses them.
  const Value first_standardized = standardized(), first_weighted = weighted();
  const Value weight_grad = sum(grad * first_standardized, batch_axes);
  const Value bias_grad = sum(grad, batch_axes);
  const Value slope = -mean(first_weighted * first_standardized, axes);
  const Value shift = center ? mean(first_weighted, axes) : Value{};
  const Value centered = shift ? weighted() - shift : weighted();
  return {mul_add(standardized(), slope, centered) * rstd, weight_grad, bias_grad};
}

Values GroupNormGrads::decompose(const Values& in) {
  OpmathInputs inputs(in);
  const Value grad = inputs.next(), x = inputs.next();
  const Value mean = for_each_channel(inputs.next(), x.shape()),
              rstd = for_each_channel(inputs.next(), x.shape()), weight = inputs.next();
  const int64_t groups = in[2].shape()[1];
  const Dims positions = axes_from(2, x.rank());

  // These two have a value for each sample and channel.
  const Value bias_grads = sum(grad, positions);
  const Value weight_grads = sum(grad * (x - mean), positions) * rstd;
  const int64_t group_size = x.type().numel() / in[2].type().numel();
  const auto weighted_group_mean = [&](Value sums) {
    const Value total = sum(split_into_groups(sums * weight, groups), {2});
    return for_each_channel(total / static_cast<double>(group_size), x.shape());
  };
  const Value slope = -weighted_group_mean(weight_grads) * square(rstd);
  const Value shift = -weighted_group_mean(bias_grads) * rstd;
  const Value scaled = mul_add(grad, rstd * weight, shift);
  return {mul_add(x - mean, slope, scaled), sum(weight_grads, {0}), sum(bias_grads, {0})};
}

}  // namespace markstep
