#include "ir/composites/losses.h"

#include "frontend/lowering/lowering.h"
#include "frontend/lowering/pointwise_strides.h"
#include "frontend/lowering/promotion.h"
#include "frontend/ops/checked_indices.h"
#include "ir/composites/operands.h"

namespace markstep::frontend {
namespace {

std::optional<LossReduction> loss_reduction(int64_t code) {
  if (code < 0 || code > static_cast<int64_t>(LossReduction::kSum)) return std::nullopt;
  return static_cast<LossReduction>(code);
}

// The arguments of `nll_loss`, whose scores are [C] or [N,C], or of `nll_loss2d`, whose scores are
// [N,C,H,W].
struct ClassLoss {
  const Tensor &scores, &target;
  const std::optional<Tensor>& weights;
  int64_t reduction_code, ignored;

  // A vector of scores is a batch of one.
  Dims batch_shape() const {
    return scores.rank() == 1 ? Dims{1, scores.shape()[0]} : scores.shape();
  }
  int64_t class_count() const { return batch_shape()[1]; }
  Dims classes_shape() const { return reduced({scores.dtype(), batch_shape()}, {1}).shape; }
  // Eager sums the one loss of such a batch.
  LossReduction reduction() const {
    const LossReduction given = *loss_reduction(reduction_code);
    return scores.rank() == 1 && given == LossReduction::kNone ? LossReduction::kSum : given;
  }
  Dims loss_shape() const { return reduction() == LossReduction::kNone ? target.shape() : Dims{}; }

  bool is_valid(bool is_2d) const {
    if (is_2d ? scores.rank() != 4 : scores.rank() != 1 && scores.rank() != 2) return false;
    Dims targets = batch_shape();
    targets.erase(targets.begin() + 1);
    return is_floating(scores.dtype()) && loss_reduction(reduction_code) &&
           (target.dtype() == DType::kI64 || (target.dtype() == DType::kU8 && !is_2d)) &&
           (target.shape() == targets || (scores.rank() == 1 && target.rank() == 0)) &&
           (!weights ||
            (weights->dtype() == scores.dtype() && weights->shape() == Dims{class_count()}));
  }

  // Appends the classes, the ignored class and the weights.
  Values with_targets(Call& call, Values inputs) const {
    const CheckIndices rule{"nll_loss", "Target", class_count(), ignored};
    const Value classes = target.dtype() == DType::kI64
                              ? checked_indices(target, rule)
                              : emit(rule, {cast(target.value(), DType::kI64)});
    inputs.append(
        {reshape(classes, classes_shape()), call.scalar({DType::kI64, 0, ignored}, DType::kI64)});
    if (weights) inputs.push_back(weights->value());
    return inputs;
  }
};

template <bool kIs2d>
Outcome lower_nll_loss(Call& call, const Tensor& scores, const Tensor& target,
                       const std::optional<Tensor>& weights, int64_t reduction, int64_t ignored) {
  const ClassLoss loss{scores, target, weights, reduction, ignored};
  if (!loss.is_valid(kIs2d)) return kDecline;
  const Values results =
      emit_all(NllLoss{loss.reduction()},
               loss.with_targets(call, {reshape(scores.value(), loss.batch_shape())}));
  return give(contiguous(reshape(results[0], loss.loss_shape())), contiguous(results[1]));
}

template <bool kIs2d>
Outcome lower_nll_loss_backward(Call& call, const Tensor& gradient, const Tensor& scores,
                                const Tensor& target, const std::optional<Tensor>& weights,
                                int64_t reduction, int64_t ignored, const Tensor& total_weight) {
  const ClassLoss loss{scores, target, weights, reduction, ignored};
  if (!loss.is_valid(kIs2d) || gradient.shape() != loss.loss_shape() || total_weight.rank() != 0 ||
      gradient.dtype() != scores.dtype() || total_weight.dtype() != scores.dtype()) {
    return kDecline;
  }
  const Value grad =
      reshape(gradient.value(), gradient.rank() == 0 ? Dims{} : loss.classes_shape());
  const Value scores_grad = emit(call.graph(), NllLossGrad{loss.reduction(), loss.class_count()},
                                 loss.with_targets(call, {grad, total_weight.value()}));
  return give(contiguous(reshape(scores_grad, scores.shape())));
}

// The arguments of a loss that compares elements one by one.
struct ComparedElements {
  LossFunction function;
  const Tensor &self, &target;
  int64_t reduction_code;

  DType dtype() const { return promoted(self.dtype(), target.dtype()); }
  bool is_valid() const {
    return is_arithmetic(self.dtype()) && is_arithmetic(target.dtype()) &&
           !is_wide_unsigned(self.dtype()) && !is_wide_unsigned(target.dtype()) &&
           is_floating(dtype()) && self.shape() == target.shape() && loss_reduction(reduction_code);
  }
  bool takes_gradient(const Tensor& gradient) const {
    return is_valid() && is_floating(self.dtype()) && is_floating(gradient.dtype()) &&
           broadcasts_to(gradient.shape(), self.shape());
  }

  Value loss(Value option) const {
    const Values inputs =
        present({cast(self.value(), dtype()), cast(target.value(), dtype()), option});
    return emit_all(PointwiseLoss{function, *loss_reduction(reduction_code)}, inputs)[0];
  }
  Value input_gradient(const Tensor& gradient, Value option) const {
    const Values inputs = present(
        {cast(self.value(), dtype()), cast(target.value(), dtype()), gradient.value(), option});
    return cast(emit_all(PointwiseLossGrad{function, *loss_reduction(reduction_code)}, inputs)[0],
                self.dtype());
  }
};

// The argument after the reduction is beta for smooth L1, and delta for Huber.
template <LossFunction kFunction>
std::optional<Value> loss_threshold(Call& call, int index, DType dtype) {
  double threshold = 0;
  if (kFunction == LossFunction::kSquaredError) return Value{};
  if (!call.get(index, threshold) ||
      !(kFunction == LossFunction::kHuber ? threshold > 0 : threshold >= 0)) {
    return std::nullopt;
  }
  return call.scalar(threshold, opmath_dtype(dtype));
}

template <LossFunction kFunction>
Outcome lower_distance_loss(Call& call, const Tensor& self, const Tensor& target,
                            int64_t reduction) {
  // Eager writes a Huber loss into a tensor like its input, and the others into a new one.
  constexpr bool kIsLikeInput = kFunction == LossFunction::kHuber;
  const ComparedElements compared{kFunction, self, target, reduction};
  if (!compared.is_valid() || (kIsLikeInput && !is_floating(self.dtype()))) return kDecline;
  const auto threshold = loss_threshold<kFunction>(call, 3, compared.dtype());
  if (!threshold) return kDecline;
  const Value loss =
      cast(compared.loss(*threshold), kIsLikeInput ? self.dtype() : compared.dtype());
  if (loss.rank() == 0) return give(contiguous(loss));
  if (kIsLikeInput) return give(Result{loss, self.preserved_strides()});
  const std::array operands{IteratedOperand{&self, self.dtype() != loss.dtype()},
                            IteratedOperand{&target, target.dtype() != loss.dtype()}};
  return give(Result{loss, pointwise_strides(operands, self.shape())});
}

template <LossFunction kFunction>
Outcome lower_distance_loss_backward(Call& call, const Tensor& gradient, const Tensor& self,
                                     const Tensor& target, int64_t reduction) {
  const ComparedElements compared{kFunction, self, target, reduction};
  if (!compared.takes_gradient(gradient)) return kDecline;
  const auto threshold = loss_threshold<kFunction>(call, 4, compared.dtype());
  return threshold ? give(contiguous(compared.input_gradient(gradient, *threshold))) : kDecline;
}

bool suits_binary_cross_entropy(const Tensor& self, const Tensor& target,
                                const std::optional<Tensor>& weights) {
  return self.dtype() == target.dtype() &&
         (!weights || (is_arithmetic(weights->dtype()) && !is_complex(weights->dtype()) &&
                       broadcasts_to(weights->shape(), self.shape())));
}

// Gives a zero once it is known that all elements are probabilities, and raises otherwise.
Value checked_probabilities(Value x, std::string_view message) {
  const Value is_not_negative = x >= 0;
  const Value is_outside = logical_not(both(is_not_negative, x <= 1));
  const Value count = sum(cast(is_outside, DType::kF32), identity_order(x.rank()));
  return cast(check_none(reshape(count, {}) > 0, message), x.dtype());
}

Outcome lower_binary_cross_entropy(Call& /*call*/, const Tensor& self, const Tensor& target,
                                   const std::optional<Tensor>& weights, int64_t reduction) {
  const ComparedElements compared{LossFunction::kBinaryCrossEntropy, self, target, reduction};
  if (!compared.is_valid() || !suits_binary_cross_entropy(self, target, weights)) return kDecline;
  const Value input_check =
      checked_probabilities(self.value(), "all elements of input should be between 0 and 1");
  const Value target_check =
      checked_probabilities(target.value(), "all elements of target should be between 0 and 1");
  // The loss depends on the checks, so that a failed check poisons it.
  const Value zero = input_check + target_check;
  const Value loss = compared.loss(weights ? weights->value() : Value{}) - zero;
  return give(loss.rank() == 0 ? contiguous(loss) : Result{loss, self.preserved_strides()});
}

Outcome lower_binary_cross_entropy_backward(Call& /*call*/, const Tensor& gradient,
                                            const Tensor& self, const Tensor& target,
                                            const std::optional<Tensor>& weights,
                                            int64_t reduction) {
  const ComparedElements compared{LossFunction::kBinaryCrossEntropy, self, target, reduction};
  if (!compared.takes_gradient(gradient) || gradient.dtype() != self.dtype() ||
      !suits_binary_cross_entropy(self, target, weights)) {
    return kDecline;
  }
  return give(Result{compared.input_gradient(gradient, weights ? weights->value() : Value{}),
                     self.preserved_strides()});
}

template <LossFunction kFunction>
void add_distance_loss(Lowerings& ops, const std::string& name) {
  ops.add(name, lower_distance_loss<kFunction>);
  ops.add(name + "_backward", lower_distance_loss_backward<kFunction>);
}

}  // namespace

// PyTorch expresses L1 loss and binary cross-entropy with logits through ops that are lowered.
const Family kLossesFamily([](Lowerings& ops) {
  ops.add("nll_loss_forward", lower_nll_loss<false>);
  ops.add("nll_loss_backward", lower_nll_loss_backward<false>);
  ops.add("nll_loss2d_forward", lower_nll_loss<true>);
  ops.add("nll_loss2d_backward", lower_nll_loss_backward<true>);
  add_distance_loss<LossFunction::kSquaredError>(ops, "mse_loss");
  add_distance_loss<LossFunction::kSmoothL1>(ops, "smooth_l1_loss");
  add_distance_loss<LossFunction::kHuber>(ops, "huber_loss");
  ops.add("binary_cross_entropy", lower_binary_cross_entropy);
  ops.add("binary_cross_entropy_backward", lower_binary_cross_entropy_backward);
});

}  // namespace markstep::frontend
