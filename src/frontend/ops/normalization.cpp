// Norms are expressions over `moments`, `sum` and elementwise ops, so their passes fuse with their
// neighbours. Each use of `x - mean` is written anew: a shared one would have to be stored.
#include <algorithm>

#include "frontend/lowering/lowering.h"
#include "ir/ops/reductions.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

bool have_shape(std::initializer_list<const MaybeFloats*> tensors, const Dims& shape) {
  return std::ranges::all_of(
      tensors, [&](const MaybeFloats* each) { return !*each || (*each)->shape() == shape; });
}

// A batch norm's input, as it is seen along axis 1.
struct Channels {
  Dims flat, broadcastable, other_axes;

  explicit Channels(const Floats& input)
      : flat{input.shape()[1]},
        broadcastable(input.rank(), 1),
        other_axes(identity_order(input.rank())) {
    broadcastable[1] = flat[0];
    other_axes.erase(other_axes.begin() + 1);
  }

  Value read(const Floats& tensor) const { return reshape(tensor.value(), broadcastable); }
  Value vector(Value value) const { return reshape(value, flat); }
};

bool is_packed(const Floats& tensor) {
  const bool is_image = tensor.rank() == 4 || tensor.rank() == 5;
  return tensor.is_contiguous() ||
         (is_image &&
          same_strides(tensor.shape(), tensor.strides(), in_format(tensor.value(), true).strides));
}

// Eager's choice of format, for a result that goes with these two tensors.
bool gives_channels_last(const Floats& input, const Floats& other) {
  const bool is_fast = is_packed(input) && is_packed(other) &&
                       input.suggests_channels_last() == other.suggests_channels_last();
  return is_fast ? !input.is_contiguous() : input.suggests_channels_last();
}

Outcome batch_norm(Call& call, const Floats& input, const MaybeFloats& weight,
                   const MaybeFloats& bias, const MaybeFloats& running_mean,
                   const MaybeFloats& running_variance, bool is_training, double momentum,
                   double epsilon) {
  if (input.rank() < 2) return kDecline;
  const Channels channels(input);
  if (!have_shape({&weight, &bias, &running_mean, &running_variance}, channels.flat) ||
      running_mean.has_value() != running_variance.has_value() || (!is_training && !running_mean) ||
      (running_mean && !(running_mean->is_writable() && running_variance->is_writable()))) {
    return kDecline;
  }
  const Value x = input.value();
  const auto [mean, variance] =
      is_training ? moments(x, channels.other_axes)
                  : MeanAndVariance{channels.read(*running_mean), channels.read(*running_variance)};
  const Value inverse_deviation = rsqrt(variance + call.scalar(epsilon));
  const Value scale = weight ? inverse_deviation * channels.read(*weight) : inverse_deviation;
  const Result output =
      in_format(bias ? mul_add(x - mean, scale, channels.read(*bias)) : (x - mean) * scale,
                gives_channels_last(input, input));
  if (!is_training) {
    const Result nothing = contiguous(broadcast(constant_like(x, 0), {0}));
    return give(output, nothing, nothing);
  }
  if (running_mean) {
    const auto follow = [&](const Floats& running, Value batch, double rate) {
      running.write(mul_add(channels.vector(batch), call.scalar(rate),
                            running.value() * call.scalar(1 - momentum)));
    };
    const double count = count_along(x, channels.other_axes);
    follow(*running_mean, mean, momentum);
    follow(*running_variance, variance, momentum * count / (count - 1));
  }
  return give(output, contiguous(channels.vector(mean)),
              contiguous(channels.vector(inverse_deviation)));
}

Outcome batch_norm_gradients(Call& call, const Floats& gradient, const Floats& input,
                             const MaybeFloats& weight, const Floats& means, const Floats& spreads,
                             bool is_training, double epsilon, const Dims& wanted) {
  if (input.rank() < 2 || gradient.shape() != input.shape()) return kDecline;
  const Channels channels(input);
  if (!have_shape({&weight}, channels.flat) || means.shape() != channels.flat ||
      spreads.shape() != channels.flat) {
    return kDecline;
  }
  const Value grad = gradient.value(), x = input.value(), mean = channels.read(means);
  const Value inverse_deviation =
      is_training ? channels.read(spreads) : rsqrt(channels.read(spreads) + call.scalar(epsilon));
  const Value to_bias = sum(grad, channels.other_axes);
  const Value to_weight = sum(grad * (x - mean), channels.other_axes) * inverse_deviation;
  Value centered = grad;
  if (is_training) {
    const double count = count_along(x, channels.other_axes);
    centered = mul_add(x - mean, to_weight * inverse_deviation / -count, grad - to_bias / count);
  }
  const Value to_input =
      centered * (weight ? inverse_deviation * channels.read(*weight) : inverse_deviation);
  return give(wanted[0] != 0 ? in_format(to_input, gives_channels_last(input, gradient)) : Result{},
              wanted[1] != 0 ? contiguous(channels.vector(to_weight)) : Result{},
              wanted[2] != 0 ? contiguous(channels.vector(to_bias)) : Result{});
}

// Training reads the saved statistics, and evaluation the running ones; the other pair may be
// empty.
Outcome batch_norm_backward(Call& call, const Floats& gradient, const Floats& input,
                            const MaybeFloats& weight, Unused /*running_mean*/,
                            Unused /*running_variance*/, Unused /*saved_mean*/,
                            Unused /*saved_inverse_deviation*/, bool is_training, double epsilon,
                            const Dims& wanted) {
  const int first = is_training ? 5 : 3;
  Floats means, spreads;
  if (!call.get(first, means) || !call.get(first + 1, spreads)) return kDecline;
  return batch_norm_gradients(call, gradient, input, weight, means, spreads, is_training, epsilon,
                              wanted);
}

// The trailing axes that `normalized` names, if the input ends in it.
std::optional<Dims> layer_axes(const Floats& input, const Dims& normalized) {
  const int64_t first = input.rank() - normalized.rank();
  if (normalized.empty() || first < 0 ||
      !std::equal(normalized.begin(), normalized.end(), input.shape().begin() + first)) {
    return std::nullopt;
  }
  const Dims all = identity_order(input.rank());
  return Dims(all.begin() + first, all.end());
}

Outcome layer_norm(Call& call, const Floats& input, const Dims& normalized,
                   const MaybeFloats& weight, const MaybeFloats& bias, double epsilon) {
  const auto axes = layer_axes(input, normalized);
  if (!axes || !have_shape({&weight, &bias}, normalized)) return kDecline;
  const Value x = input.value();
  const auto [mean, variance] = moments(x, *axes);
  const Value inverse_deviation = rsqrt(variance + call.scalar(epsilon));
  Value output = (x - mean) * inverse_deviation;
  if (weight)
    output = bias ? mul_add(output, weight->value(), bias->value()) : output * weight->value();
  if (bias && !weight) output = output + bias->value();
  return give(contiguous(output), contiguous(mean), contiguous(inverse_deviation));
}

Outcome layer_norm_backward(Call& /*call*/, const Floats& gradient, const Floats& input,
                            const Dims& normalized, const Floats& means,
                            const Floats& inverse_deviations, const MaybeFloats& weight,
                            const MaybeFloats& bias, const Dims& wanted) {
  const auto axes = layer_axes(input, normalized);
  if (!axes || gradient.shape() != input.shape() || !have_shape({&weight, &bias}, normalized) ||
      means.shape() != reduced({DType::kF32, input.shape()}, *axes).shape ||
      inverse_deviations.shape() != means.shape() || (wanted[1] != 0 && !weight) ||
      (wanted[2] != 0 && !bias)) {
    return kDecline;
  }
  const Value grad = gradient.value(), x = input.value();
  const Value center = means.value(), inverse_deviation = inverse_deviations.value();
  const auto standardized = [&] { return (x - center) * inverse_deviation; };
  const auto weighted = [&] { return weight ? grad * weight->value() : grad; };
  const Value first_pass = standardized(), first_weighted = weighted();
  const Dims batch_axes = identity_order(input.rank() - normalized.rank());
  const auto over_batch = [&](Value terms) {
    return contiguous(reshape(sum(terms, batch_axes), normalized));
  };
  const Result to_weight = wanted[1] != 0 ? over_batch(grad * first_pass) : Result{};
  const Result to_bias = wanted[2] != 0 ? over_batch(grad) : Result{};
  const Value slope = -mean(first_weighted * first_pass, *axes),
              shift = mean(first_weighted, *axes);
  const Value to_input = mul_add(standardized(), slope, weighted() - shift) * inverse_deviation;
  return give(wanted[0] != 0 ? contiguous(to_input) : Result{}, to_weight, to_bias);
}

}  // namespace

const Family kNormalizationFamily([](Lowerings& ops) {
  ops.add("native_batch_norm", batch_norm);
  ops.add("native_batch_norm_backward", batch_norm_backward);
  ops.add("native_layer_norm", layer_norm);
  ops.add("native_layer_norm_backward", layer_norm_backward);
});

}  // namespace markstep::frontend
