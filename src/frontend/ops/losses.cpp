#include "frontend/lowering/lowering.h"
#include "frontend/ops/checked_indices.h"
#include "frontend/ops/log_softmax.h"
#include "ir/ops/indexing.h"
#include "ir/ops/reductions.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

// Numbered as `at::Reduction`.
enum Reduction : uint8_t { kNone, kMean, kSum };

bool is_batch_of_classes(const Floats& scores, const Indices& target,
                         const std::optional<Floats>& weights, int64_t reduction) {
  return scores.rank() == 2 && target.shape() == Dims{scores.shape()[0]} &&
         (!weights || weights->shape() == Dims{scores.shape()[1]}) && reduction >= kNone &&
         reduction <= kSum;
}

struct Targets {
  Value classes, counts, weights;

  Targets(const Indices& target, int64_t class_count, const std::optional<Floats>& by_class,
          int64_t ignored, Call& call)
      : classes(checked_indices(target, {"nll_loss", "Target", class_count, ignored})),
        counts(not_equal(classes, call.scalar({DType::kI64, 0, ignored}, DType::kI64))) {
    if (!by_class) return;
    weights = reshape(emit(TakeRows{}, {reshape(by_class->value(), {class_count, 1}), classes}),
                      classes.shape());
  }

  Value weigh(Value each) const { return where(counts, weights ? each * weights : each, 0); }
};

Value picked(Value scores, Value classes) {
  const auto softmax = LogSoftmax::match(scores);
  if (!softmax) return emit(Pick{}, {scores, classes});
  const Value logits = reshape(emit(Pick{}, {softmax->logits, classes}), softmax->most.shape());
  return reshape(softmax->of(logits), classes.shape());
}

Outcome nll_loss(Call& call, const Floats& scores, const Indices& target,
                 const std::optional<Floats>& weights, int64_t reduction, int64_t ignored) {
  if (!is_batch_of_classes(scores, target, weights, reduction)) return kDecline;
  const Targets targets(target, scores.shape()[1], weights, ignored, call);
  const Value losses = targets.weigh(-picked(scores.value(), targets.classes));
  if (reduction == kNone) return give(contiguous(losses), contiguous(constant_like(losses, 0)));
  const Value total = reshape(sum(losses, {0}), {});
  const Value weight = reshape(sum(targets.weigh(constant_like(losses, 1)), {0}), {});
  return give(contiguous(reduction == kMean ? total / weight : total), contiguous(weight));
}

Outcome nll_loss_backward(Call& call, const Floats& gradient, const Floats& scores,
                          const Indices& target, const std::optional<Floats>& weights,
                          int64_t reduction, int64_t ignored, const Floats& total_weight) {
  if (!is_batch_of_classes(scores, target, weights, reduction) || total_weight.rank() != 0 ||
      gradient.shape() != (reduction == kNone ? target.shape() : Dims{})) {
    return kDecline;
  }
  const Targets targets(target, scores.shape()[1], weights, ignored, call);
  const Value slope =
      reduction == kMean ? gradient.value() / total_weight.value() : gradient.value();
  return give(
      contiguous(emit(PlaceInRows{scores.shape()[1]}, {targets.weigh(-slope), targets.classes})));
}

Outcome mse_loss(Call& /*call*/, const Floats& self, const Floats& target, int64_t reduction) {
  if (self.shape() != target.shape() || (reduction != kMean && reduction != kSum)) return kDecline;
  const Value squares = square(self.value() - target.value());
  const Dims all = identity_order(self.rank());
  return give(contiguous(reshape(reduction == kMean ? mean(squares, all) : sum(squares, all), {})));
}

Outcome mse_loss_backward(Call& /*call*/, const Floats& gradient, const Floats& self,
                          const Floats& target, int64_t reduction) {
  if (self.shape() != target.shape() || gradient.rank() != 0) return kDecline;
  const double scale = reduction == kMean ? 2.0 / static_cast<double>(product(self.shape())) : 2.0;
  return give(contiguous(scale * (self.value() - target.value()) * gradient.value()));
}

}  // namespace

const Family kLossesFamily([](Lowerings& ops) {
  ops.add("nll_loss_forward", nll_loss);
  ops.add("nll_loss_backward", nll_loss_backward);
  ops.add("mse_loss", mse_loss);
  ops.add("mse_loss_backward", mse_loss_backward);
});

}  // namespace markstep::frontend
