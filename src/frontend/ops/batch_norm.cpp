// Every ATen form of batch norm. Instance norm arrives as a batch norm of one sample.
#include "frontend/lowering/lowering.h"
#include "frontend/ops/norm_parameters.h"
#include "ir/composites/norms.h"
#include "ir/composites/operands.h"

namespace markstep::frontend {
namespace {

bool is_packed(const Tensor& tensor) {
  if (tensor.is_contiguous()) return true;
  return (tensor.rank() == 4 || tensor.rank() == 5) &&
         same_strides(tensor.shape(), tensor.strides(),
                      dense_strides(tensor.shape(), channels_last_order(tensor.rank())));
}

// Eager's choice of format, for a result that goes with these two tensors.
bool gives_channels_last(const Tensor& input, const Tensor& other) {
  const bool is_fast = is_packed(input) && is_packed(other) &&
                       input.suggests_channels_last() == other.suggests_channels_last();
  return is_fast ? !input.is_contiguous() : input.suggests_channels_last();
}

Result empty_vector(Call& call, DType dtype) {
  return contiguous(broadcast(constant(call.graph(), dtype, 0), {0}));
}

Value rstd_of_running(Call& call, Value variance, double epsilon) {
  const DType wide = opmath_dtype(variance.dtype());
  return rsqrt(cast(variance, wide) + call.scalar(epsilon, wide));
}

// running = running * (1 - momentum) + statistic * rate.
void update_running(Call& call, const Tensor& running, Value statistic, double momentum,
                    double rate) {
  const DType wide = statistic.dtype();
  const Value kept = cast(running.value(), wide) * call.scalar(1 - momentum, wide);
  const Value updated = mul_add(reshape(statistic, running.shape()), call.scalar(rate, wide), kept);
  running.write(cast(updated, running.dtype()));
}

Outcome lower_batch_norm(Call& call, const Tensor& input, const NormParameter& weight,
                         const NormParameter& bias, const NormParameter& running_mean,
                         const NormParameter& running_variance, bool is_training, double momentum,
                         double epsilon) {
  if (input.rank() < 2 || running_mean.has_value() != running_variance.has_value()) return kDecline;
  const Dims channels{input.shape()[1]}, axes = axes_except(1, input.rank());
  const auto dtype =
      parameter_dtype(input, channels, {&weight, &bias, &running_mean, &running_variance});
  const bool can_update =
      !running_mean || (running_mean->is_writable() && running_variance->is_writable());
  if (!dtype || (is_training ? !can_update : !running_mean)) return kDecline;

  const Value x = input.value();
  const auto output = [&](Value mean, Value rstd) {
    const Value scale = along_channels(weight, input), shift = along_channels(bias, input);
    return in_format(normalize(x, mean, rstd, scale, shift), gives_channels_last(input, input));
  };
  if (!is_training) {
    const Value rstd = rstd_of_running(call, along_channels(running_variance, input), epsilon);
    const Result nothing = empty_vector(call, *dtype);
    return give(output(along_channels(running_mean, input), rstd), nothing, nothing);
  }
  const Values statistics =
      emit_all(NormStatistics{axes}, {x, call.scalar(epsilon, opmath_dtype(x.dtype()))});
  const Value mean = statistics[0], variance = statistics[1];
  // Eager gives zeros, and not NaN, for a constant channel when there is no epsilon.
  const Value rstd = epsilon == 0 ? where(equal(variance, 0), 0, statistics[2]) : statistics[2];
  const Result normalized = output(mean, rstd);
  if (running_mean) {
    const double count = count_along(x, axes);
    update_running(call, *running_mean, mean, momentum, momentum);
    update_running(call, *running_variance, variance, momentum, momentum * count / (count - 1));
  }
  const Result saved_mean = rounded_result(mean, *dtype, channels);
  return give(normalized, saved_mean, rounded_result(rstd, *dtype, channels));
}

Outcome lower_batch_norm_without_running(Call& call, const Tensor& input,
                                         const NormParameter& weight, const NormParameter& bias,
                                         bool is_training, double momentum, double epsilon) {
  return lower_batch_norm(call, input, weight, bias, {}, {}, is_training, momentum, epsilon);
}

// These forms also return a workspace, which only cuDNN fills.
template <bool kIsTraining>
Outcome lower_batch_norm_with_workspace(Call& call, const Tensor& input,
                                        const NormParameter& weight, const NormParameter& bias,
                                        const NormParameter& running_mean,
                                        const NormParameter& running_variance, double momentum,
                                        double epsilon) {
  Outcome outcome = lower_batch_norm(call, input, weight, bias, running_mean, running_variance,
                                     kIsTraining, momentum, epsilon);
  if (outcome) outcome->push_back(empty_vector(call, DType::kU8));
  return outcome;
}

// Training reads the saved mean and rstd, and evaluation reads the running mean and variance. The
// other pair may be empty.
Outcome lower_batch_norm_backward(Call& call, const Tensor& gradient, const Tensor& input,
                                  const NormParameter& weight, Unused /*running_mean*/,
                                  Unused /*running_variance*/, Unused /*saved_mean*/,
                                  Unused /*saved_rstd*/, bool is_training, double epsilon,
                                  const Dims& wanted) {
  constexpr int kRunningMean = 3, kSavedMean = 5;
  const int first = is_training ? kSavedMean : kRunningMean;
  NormParameter mean, spread;
  if (input.rank() < 2 || !has_type(gradient, input.dtype(), input.shape()) ||
      !call.get(first, mean.emplace()) || !call.get(first + 1, spread.emplace())) {
    return kDecline;
  }
  const Dims channels{input.shape()[1]};
  const auto dtype = parameter_dtype(input, channels, {&weight, &mean, &spread});
  if (!dtype) return kDecline;
  Value rstd = along_channels(spread, input);
  if (!is_training) rstd = rstd_of_running(call, rstd, epsilon);
  const Values grads =
      emit_all(BatchNormGrads{is_training, weight.has_value()},
               present({gradient.value(), input.value(), along_channels(mean, input), rstd,
                        along_channels(weight, input)}));
  return wanted_gradients(wanted, in_format(grads[0], gives_channels_last(input, gradient)), grads,
                          *dtype, channels);
}

}  // namespace

// PyTorch expresses the remaining forms through these.
const Family kBatchNormFamily([](Lowerings& ops) {
  ops.add("native_batch_norm", lower_batch_norm);
  ops.add("_native_batch_norm_legit", lower_batch_norm);
  ops.add("_native_batch_norm_legit.no_stats", lower_batch_norm_without_running);
  ops.add("_batch_norm_with_update", lower_batch_norm_with_workspace<true>);
  ops.add("_batch_norm_no_update", lower_batch_norm_with_workspace<false>);
  ops.add("native_batch_norm_backward", lower_batch_norm_backward);
  ops.add("batch_norm_backward", lower_batch_norm_backward);
});

}  // namespace markstep::frontend
