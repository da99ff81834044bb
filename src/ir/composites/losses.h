// The common losses and their gradients, in any floating dtype.
#pragma once

#include "ir/ops/reductions.h"

namespace markstep {

// Numbered as `at::Reduction`. A mean or a sum has no axes.
enum class LossReduction : uint8_t { kNone, kMean, kSum };

std::string to_string(LossReduction reduction);

// (scores [N,C,...], classes: i64 [N,1,...], ignored class, weights [C] if any) -> the negative log
// likelihood, and the total weight of the targets. The total is 0 if nothing is reduced.
struct NllLoss {
  static constexpr std::string_view kName = "nll_loss";
  static constexpr Trait kTraits = kNoTraits;
  LossReduction reduction;

  auto attrs() const { return std::tie(reduction); }
  Types infer(InputTypes in) const {
    return {{in[0].dtype, reduction == LossReduction::kNone ? in[1].shape : Dims{}}, {in[0].dtype}};
  }
  Values decompose(const Values& in) const;
  // The same, given the score of each target's class. It does not read the first input.
  Values decompose(const Values& in, Value picked_scores) const;
};

// (the loss's gradient, total weight, classes, ignored class, weights if any) -> the gradient of
// the scores, which is zero except at each target's class.
struct NllLossGrad {
  static constexpr std::string_view kName = "nll_loss_grad";
  static constexpr Trait kTraits = kNoTraits;
  LossReduction reduction;
  int64_t class_count;

  auto attrs() const { return std::tie(reduction, class_count); }
  Type infer(InputTypes in) const {
    Type scores{in[0].dtype, in[2].shape};
    scores.shape[1] = class_count;
    return scores;
  }
  Value decompose(const Values& in) const { return spread(at_targets(in), in); }

  // The two steps of the decomposition. The first gives the gradient at each target's class, as
  // [N,1,...] in the `opmath_dtype`. The second puts zeros at the other classes.
  Value at_targets(const Values& in) const;
  Value spread(Value gradients, const Values& in) const;
};

// A loss that compares each element of x with the same element of the target. The last input is
// beta for smooth L1, delta for Huber, and the weights, if any, for binary cross-entropy.
enum class LossFunction : uint8_t { kSquaredError, kSmoothL1, kHuber, kBinaryCrossEntropy };

std::string to_string(LossFunction function);

// (x, target, perhaps one more) -> the loss.
struct PointwiseLoss {
  static constexpr std::string_view kName = "pointwise_loss";
  static constexpr Trait kTraits = kNoTraits;
  LossFunction function;
  LossReduction reduction;

  auto attrs() const { return std::tie(function, reduction); }
  Type infer(InputTypes in) const {
    return {in[0].dtype, reduction == LossReduction::kNone ? in[0].shape : Dims{}};
  }
  Value decompose(const Values& in) const;
};

// (x, target, the loss's gradient, perhaps one more) -> the gradient of x.
struct PointwiseLossGrad {
  static constexpr std::string_view kName = "pointwise_loss_grad";
  static constexpr Trait kTraits = kNoTraits;
  LossFunction function;
  LossReduction reduction;

  auto attrs() const { return std::tie(function, reduction); }
  static Type infer(InputTypes in) { return {in[0].dtype, in[0].shape}; }
  Value decompose(const Values& in) const;
};

}  // namespace markstep
