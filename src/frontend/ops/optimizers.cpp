// The optimizers' `fused=True` ops. As expressions they join the sweep over all tensors, where
// ATen's kernels would first need a copy of everything that they write.
//
// They compute in `opmath_dtype`, and round only what they write.
#include "frontend/ops/optimizers.h"

#include <c10/util/FunctionRef.h>

#include <cmath>

#include "frontend/lowering/lowering.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

using Tensors = std::vector<Tensor>;

bool is_one_float(const Tensor& tensor) {
  return is_floating(tensor.dtype()) && product(tensor.shape()) == 1;
}

// What all fused optimizers take. Each of `states` has a tensor for each weight.
struct FusedUpdate {
  const Call& call;
  const Tensors &weights, &gradients;
  std::vector<const Tensors*> states;
  const Tensors* steps;
  const TensorOrNumber& rate;
  bool maximizes;
  const MaybeFloats &scale, &found_inf;

  DType dtype() const { return opmath_dtype(weights[0].dtype()); }
  Value scalar(double number) const { return call.scalar(number, dtype()); }
  Value read(const Tensor& tensor) const { return cast(tensor.value(), dtype()); }
  Value only_element(const Tensor& tensor) const { return reshape(read(tensor), {}); }

  // Whether the arguments are valid, and the lowering gives what eager would.
  bool is_plain() const {
    if (weights.empty() || !is_floating(weights[0].dtype())) return false;
    std::vector<const Tensors*> lists = states;
    lists.insert(lists.end(), {&weights, &gradients});
    const auto has_one_each = [&](const Tensors* list) { return list->size() == weights.size(); };
    if (!std::ranges::all_of(lists, has_one_each)) return false;
    if (steps != nullptr && !(has_one_each(steps) && std::ranges::all_of(*steps, is_one_float)))
      return false;
    for (size_t index = 0; index < weights.size(); ++index) {
      if (!line_up(lists, index)) return false;
    }
    return (rate.tensor ? is_one_float(*rate.tensor) : rate.number.fits(dtype())) &&
           (!scale || is_one_float(*scale)) && (!found_inf || is_one_float(*found_inf));
  }

  // Eager pairs elements by their place in memory.
  bool line_up(const std::vector<const Tensors*>& lists, size_t index) const {
    const Tensor& weight = weights[index];
    return std::ranges::all_of(lists, [&](const Tensors* list) {
      const Tensor& each = (*list)[index];
      const auto shares = [&](const Tensors* other) {
        return other != list && each.shares_storage((*other)[index]);
      };
      return each.dtype() == weights[0].dtype() && each.shape() == weight.shape() &&
             (weight.is_contiguous() ? each.is_contiguous()
                                     : weight.is_channels_last() && each.is_channels_last()) &&
             std::ranges::none_of(lists, shares);
    });
  }

  Value learning_rate() const {
    return rate.tensor ? only_element(*rate.tensor) : call.scalar(rate.number, dtype());
  }

  // The gradient, divided by the loss scale and negated to maximize. As in eager, the division
  // changes the tensor too.
  Value take_gradient(size_t index) const {
    Value gradient = read(gradients[index]);
    if (scale) gradient = write(gradients[index], gradient / only_element(*scale));
    return maximizes ? -gradient : gradient;
  }

  // Writes `value` unless the step is skipped, and returns it.
  Value write(const Tensor& tensor, Value value) const {
    const Value rounded = cast(value, tensor.dtype());
    tensor.write(found_inf ? where(equal(only_element(*found_inf), 1), tensor.value(), rounded)
                           : rounded);
    return value;
  }
};

struct AdamOptions {
  double beta1, beta2, weight_decay, epsilon;
  bool decouples_decay;

  bool are_valid() const { return beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1; }
};

// What depends on a weight's count of steps: the rate over the first bias correction, negated, and
// the root of the second.
struct AdamCorrections {
  Value step_size, second_root;
};

// The states are the two averages, and for AMSGrad the largest second one.
void record_adam(const FusedUpdate& update, const AdamOptions& options, Value lr,
                 c10::function_ref<AdamCorrections(size_t index)> corrections_of) {
  const auto [beta1, beta2, weight_decay, epsilon, decouples_decay] = options;
  // The average moves as `lerp` would move it, from whichever end is nearer.
  const bool starts_from_average = static_cast<float>(1 - beta1) < 0.5F;
  const Value decay = update.scalar(weight_decay),
              lerp_weight = update.scalar(starts_from_average ? 1 - beta1 : -beta1),
              kept = update.scalar(beta2), added = update.scalar(1 - beta2),
              eps = update.scalar(epsilon), shrinkage = mul_add(-lr, decay, 1);
  for (size_t index = 0; index < update.weights.size(); ++index) {
    const auto state = [&](size_t list) -> const Tensor& { return (*update.states[list])[index]; };
    Value weight = update.read(update.weights[index]), gradient = update.take_gradient(index);
    if (weight_decay != 0 && decouples_decay) weight = weight * shrinkage;
    if (weight_decay != 0 && !decouples_decay) gradient = mul_add(weight, decay, gradient);
    const Value before = update.read(state(0));
    const Value exp_avg = update.write(
        state(0), mul_add(lerp_weight, gradient - before, starts_from_average ? before : gradient));
    const Value fading = update.read(state(1)) * kept;
    Value exp_avg_sq = update.write(state(1), mul_add(added * gradient, gradient, fading));
    if (update.states.size() == 3)
      exp_avg_sq = update.write(state(2), maximum(update.read(state(2)), exp_avg_sq));
    const auto [step_size, second_root] = corrections_of(index);
    const Value denominator = sqrt(exp_avg_sq) / second_root + eps;
    update.write(update.weights[index], weight + step_size * exp_avg / denominator);
  }
}

template <bool kDecouplesDecay>
Outcome fused_adam(Call& call, const Tensors& weights, const Tensors& gradients,
                   const Tensors& exp_avgs, const Tensors& exp_avg_sqs,
                   const Tensors& max_exp_avg_sqs, const Tensors& steps, const TensorOrNumber& rate,
                   double beta1, double beta2, double weight_decay, double epsilon, bool amsgrad,
                   bool maximizes, const MaybeFloats& scale, const MaybeFloats& found_inf) {
  FusedUpdate update{call,      weights, gradients, {&exp_avgs, &exp_avg_sqs}, &steps, rate,
                     maximizes, scale,   found_inf};
  if (amsgrad) update.states.push_back(&max_exp_avg_sqs);
  const AdamOptions options{beta1, beta2, weight_decay, epsilon, kDecouplesDecay};
  if (!update.is_plain() || amsgrad == max_exp_avg_sqs.empty() || !options.are_valid())
    return kDecline;
  const Value lr = update.learning_rate(), log_beta1 = update.scalar(std::log(beta1)),
              log_beta2 = update.scalar(std::log(beta2));
  record_adam(update, options, lr, [&](size_t index) -> AdamCorrections {
    // As 1 - beta^step, a bias correction would lose half of its digits in float32.
    const Value step = update.only_element(steps[index]);
    return {lr / expm1(step * log_beta1), sqrt(-expm1(step * log_beta2))};
  });
  return give();
}

Outcome fused_sgd(Call& call, const Tensors& weights, const Tensors& gradients,
                  const Tensors& momentum_buffers, double weight_decay, double momentum,
                  const TensorOrNumber& rate, double dampening, bool nesterov, bool maximizes,
                  bool is_first_step, const MaybeFloats& scale, const MaybeFloats& found_inf) {
  FusedUpdate update{call, weights, gradients, {}, nullptr, rate, maximizes, scale, found_inf};
  if (momentum != 0) update.states.push_back(&momentum_buffers);
  if (!update.is_plain() || (momentum == 0) != momentum_buffers.empty()) return kDecline;
  const Value step_size = -update.learning_rate(), decay = update.scalar(weight_decay),
              kept = update.scalar(momentum), added = update.scalar(1 - dampening);
  for (size_t index = 0; index < weights.size(); ++index) {
    const Value weight = update.read(weights[index]);
    Value gradient = update.take_gradient(index);
    if (weight_decay != 0) gradient = mul_add(weight, decay, gradient);
    if (momentum != 0) {
      const Value velocity = update.write(
          momentum_buffers[index],
          is_first_step ? gradient
                        : mul_add(update.read(momentum_buffers[index]), kept, gradient * added));
      gradient = nesterov ? mul_add(velocity, kept, gradient) : velocity;
    }
    update.write(weights[index], mul_add(gradient, step_size, weight));
  }
  return give();
}

Outcome fused_adagrad(Call& call, const Tensors& weights, const Tensors& gradients,
                      const Tensors& sums, const Tensors& steps, const TensorOrNumber& rate,
                      double rate_decay, double weight_decay, double epsilon, bool maximizes,
                      const MaybeFloats& scale, const MaybeFloats& found_inf) {
  const FusedUpdate update{call, weights,   gradients, {&sums},  &steps,
                           rate, maximizes, scale,     found_inf};
  if (!update.is_plain()) return kDecline;
  const Value lr = update.learning_rate(), lr_decay = update.scalar(rate_decay),
              decay = update.scalar(weight_decay), eps = update.scalar(epsilon);
  for (size_t index = 0; index < weights.size(); ++index) {
    const Value weight = update.read(weights[index]);
    Value gradient = update.take_gradient(index);
    if (weight_decay != 0) gradient = mul_add(weight, decay, gradient);
    const Value total =
        update.write(sums[index], mul_add(gradient, gradient, update.read(sums[index])));
    const Value step_size = lr / mul_add(update.only_element(steps[index]) - 1, lr_decay, 1);
    update.write(weights[index], weight - step_size * gradient / (sqrt(total) + eps));
  }
  return give();
}

}  // namespace

Outcome lower_adam_step(Call& call, const Tensors& weights, const Tensors& gradients,
                        const Tensors& exp_avgs, const Tensors& exp_avg_sqs,
                        const std::vector<double>& steps, double rate, double beta1, double beta2,
                        double weight_decay, double epsilon, bool decouples_decay) {
  const TensorOrNumber lr{{}, {DType::kF32, rate}};
  const MaybeFloats none;
  const FusedUpdate update{call,  weights, gradients, {&exp_avgs, &exp_avg_sqs}, nullptr, lr,
                           false, none,    none};
  const AdamOptions options{beta1, beta2, weight_decay, epsilon, decouples_decay};
  // The optimizer's own form rounds 16-bit floats after every op.
  if (!update.is_plain() || !options.are_valid() || update.dtype() != weights[0].dtype())
    return kDecline;
  record_adam(update, options, update.learning_rate(), [&](size_t index) -> AdamCorrections {
    return {update.scalar(-rate / (1 - std::pow(beta1, steps[index]))),
            update.scalar(std::sqrt(1 - std::pow(beta2, steps[index])))};
  });
  return give();
}

const Family kOptimizersFamily([](Lowerings& ops) {
  for (const std::string overload : {"", ".tensor_lr"}) {
    ops.add("_fused_adam_" + overload, fused_adam<false>);
    ops.add("_fused_adamw_" + overload, fused_adam<true>);
    ops.add("_fused_sgd_" + overload, fused_sgd);
    ops.add("_fused_adagrad_" + overload, fused_adagrad);
  }
});

}  // namespace markstep::frontend
