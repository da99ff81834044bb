// The optimizers' `fused=True` ops. As expressions they join the sweep over all tensors, where
// ATen's kernels would first need a copy of everything that they write.
#include <cmath>

#include "frontend/lowering/lowering.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

using Tensors = std::vector<Tensor>;

bool is_one_float(const Tensor& tensor) {
  return tensor.dtype() == DType::kF32 && product(tensor.shape()) == 1;
}

Value only_element(const Tensor& tensor) { return reshape(tensor.value(), {}); }

// What all fused optimizers take. Each of `states` has a tensor for each weight.
struct FusedUpdate {
  const Tensors &weights, &gradients;
  std::vector<const Tensors*> states;
  const Tensors* steps;
  const Operand& rate;
  bool maximizes;
  const MaybeFloats &scale, &found_inf;

  bool is_plain() const {
    std::vector<const Tensors*> lists = states;
    lists.insert(lists.end(), {&weights, &gradients});
    const auto has_one_each = [&](const Tensors* list) { return list->size() == weights.size(); };
    if (!std::ranges::all_of(lists, has_one_each)) return false;
    if (steps != nullptr && !(has_one_each(steps) && std::ranges::all_of(*steps, is_one_float)))
      return false;
    for (size_t index = 0; index < weights.size(); ++index) {
      if (!line_up(lists, index)) return false;
    }
    return (rate.tensor ? is_one_float(*rate.tensor) : rate.number.fits(DType::kF32)) &&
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
      return each.dtype() == DType::kF32 && each.shape() == weight.shape() &&
             (weight.is_contiguous() ? each.is_contiguous()
                                     : weight.is_channels_last() && each.is_channels_last()) &&
             std::ranges::none_of(lists, shares);
    });
  }

  Value learning_rate(const Call& call) const {
    return rate.tensor ? only_element(*rate.tensor) : call.scalar(rate.number, DType::kF32);
  }

  // Unscaled, which the gradient itself then is too, and turned round to maximize.
  Value take_gradient(size_t index) const {
    Value gradient = gradients[index].value();
    if (scale) gradient = write(gradients[index], gradient / only_element(*scale));
    return maximizes ? -gradient : gradient;
  }

  // Writes `value` unless the step is skipped, and returns it.
  Value write(const Tensor& tensor, Value value) const {
    tensor.write(found_inf ? where(equal(only_element(*found_inf), 1), tensor.value(), value)
                           : value);
    return value;
  }
};

template <bool kDecouplesDecay>
Outcome fused_adam(Call& call, const Tensors& weights, const Tensors& gradients,
                   const Tensors& means, const Tensors& squares, const Tensors& peaks,
                   const Tensors& steps, const Operand& rate, double beta1, double beta2,
                   double weight_decay, double epsilon, bool keeps_peaks, bool maximizes,
                   const MaybeFloats& scale, const MaybeFloats& found_inf) {
  FusedUpdate update{weights,   gradients, {&means, &squares}, &steps, rate,
                     maximizes, scale,     found_inf};
  if (keeps_peaks) update.states.push_back(&peaks);
  const auto is_share = [](double beta) { return beta >= 0 && beta < 1; };
  if (!update.is_plain() || keeps_peaks == peaks.empty() || !is_share(beta1) || !is_share(beta2))
    return kDecline;
  // From the nearer end, as `lerp` goes.
  const bool is_near_mean = static_cast<float>(1 - beta1) < 0.5F;
  const Value lr = update.learning_rate(call), decay = call.scalar(weight_decay),
              pull = call.scalar(is_near_mean ? 1 - beta1 : -beta1), kept = call.scalar(beta2),
              added = call.scalar(1 - beta2), least = call.scalar(epsilon),
              log_beta1 = call.scalar(std::log(beta1)), log_beta2 = call.scalar(std::log(beta2));
  for (size_t index = 0; index < weights.size(); ++index) {
    Value weight = weights[index].value(), gradient = update.take_gradient(index);
    if (weight_decay != 0 && kDecouplesDecay) weight = weight * mul_add(-lr, decay, 1);
    if (weight_decay != 0 && !kDecouplesDecay) gradient = mul_add(weight, decay, gradient);
    const Value before = means[index].value();
    const Value mean = update.write(
        means[index], mul_add(pull, gradient - before, is_near_mean ? before : gradient));
    Value spread = update.write(squares[index],
                                mul_add(added * gradient, gradient, squares[index].value() * kept));
    if (keeps_peaks) spread = update.write(peaks[index], maximum(peaks[index].value(), spread));
    // As 1 - beta^step, a bias correction would lose half of its digits in float32.
    const Value step = only_element(steps[index]);
    const Value stride = lr / expm1(step * log_beta1), root = sqrt(-expm1(step * log_beta2));
    update.write(weights[index], weight + stride * mean / (sqrt(spread) / root + least));
  }
  return give();
}

Outcome fused_sgd(Call& call, const Tensors& weights, const Tensors& gradients,
                  const Tensors& velocities, double weight_decay, double momentum,
                  const Operand& rate, double dampening, bool looks_ahead, bool maximizes,
                  bool is_first_step, const MaybeFloats& scale, const MaybeFloats& found_inf) {
  FusedUpdate update{weights, gradients, {}, nullptr, rate, maximizes, scale, found_inf};
  if (momentum != 0) update.states.push_back(&velocities);
  if (!update.is_plain() || (momentum == 0) != velocities.empty()) return kDecline;
  const Value stride = -update.learning_rate(call), decay = call.scalar(weight_decay),
              kept = call.scalar(momentum), added = call.scalar(1 - dampening);
  for (size_t index = 0; index < weights.size(); ++index) {
    const Value weight = weights[index].value();
    Value gradient = update.take_gradient(index);
    if (weight_decay != 0) gradient = mul_add(weight, decay, gradient);
    if (momentum != 0) {
      const Value velocity = update.write(
          velocities[index],
          is_first_step ? gradient : mul_add(velocities[index].value(), kept, gradient * added));
      gradient = looks_ahead ? mul_add(velocity, kept, gradient) : velocity;
    }
    update.write(weights[index], mul_add(gradient, stride, weight));
  }
  return give();
}

Outcome fused_adagrad(Call& call, const Tensors& weights, const Tensors& gradients,
                      const Tensors& sums, const Tensors& steps, const Operand& rate,
                      double rate_decay, double weight_decay, double epsilon, bool maximizes,
                      const MaybeFloats& scale, const MaybeFloats& found_inf) {
  const FusedUpdate update{weights, gradients, {&sums}, &steps, rate, maximizes, scale, found_inf};
  if (!update.is_plain()) return kDecline;
  const Value lr = update.learning_rate(call), slowing = call.scalar(rate_decay),
              decay = call.scalar(weight_decay), least = call.scalar(epsilon);
  for (size_t index = 0; index < weights.size(); ++index) {
    const Value weight = weights[index].value();
    Value gradient = update.take_gradient(index);
    if (weight_decay != 0) gradient = mul_add(weight, decay, gradient);
    const Value total = update.write(sums[index], mul_add(gradient, gradient, sums[index].value()));
    const Value stride = lr / mul_add(only_element(steps[index]) - 1, slowing, 1);
    update.write(weights[index], weight - stride * gradient / (sqrt(total) + least));
  }
  return give();
}

}  // namespace

const Family kOptimizersFamily([](Lowerings& ops) {
  for (const std::string overload : {"", ".tensor_lr"}) {
    ops.add("_fused_adam_" + overload, fused_adam<false>);
    ops.add("_fused_adamw_" + overload, fused_adam<true>);
    ops.add("_fused_sgd_" + overload, fused_sgd);
    ops.add("_fused_adagrad_" + overload, fused_adagrad);
  }
});

}  // namespace markstep::frontend
