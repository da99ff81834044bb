#include "ir/composites/losses.h"

#include "ir/composites/operands.h"
#include "ir/ops/gather.h"
#include "ir/ops/indexing.h"

namespace markstep {
namespace {

// Binary cross-entropy keeps its logarithms and its divisor finite by these limits, as eager does.
constexpr double kLeastLog = -100, kLeastDivisor = 1e-12;

Value sum_of_all(Value terms) { return reshape(sum(terms, identity_order(terms.rank())), {}); }

// How much each target counts.
class TargetWeights {
 public:
  // From `first` on, the inputs are the classes, the ignored class and perhaps the weights.
  TargetWeights(const Values& in, size_t first) : counts_(not_equal(in[first], in[first + 1])) {
    if (in.size() == first + 2) return;
    const Value classes = in[first], by_class = in[first + 2];
    const Value picked = gather_slices(by_class, 0, reshape(classes, {classes.type().numel()}));
    weights_ = cast(reshape(picked, classes.shape()), opmath_dtype(picked.dtype()));
  }

  // An ignored target gives 0, even for a term that is not finite.
  Value weigh(Value terms) const { return where(counts_, weights_ ? terms * weights_ : terms, 0); }

 private:
  Value counts_, weights_;
};

Value loss_terms(LossFunction function, Value x, Value target, Value option) {
  if (function == LossFunction::kSquaredError) return square(x - target);
  if (function == LossFunction::kBinaryCrossEntropy) {
    const Value if_one = target * at_least(log(x), kLeastLog);
    const Value terms = (target - 1) * at_least(log1p(-x), kLeastLog) - if_one;
    return option ? terms * option : terms;
  }
  const Value distance = abs(x - target), is_near = distance < option;
  const Value near = 0.5 * distance * distance, far = distance - 0.5 * option;
  return function == LossFunction::kHuber ? where(is_near, near, option * far)
                                          : where(is_near, near / option, far);
}

}  // namespace

std::string to_string(LossReduction reduction) {
  constexpr std::array kNames{"none", "mean", "sum"};
  return kNames[static_cast<size_t>(reduction)];
}

std::string to_string(LossFunction function) {
  constexpr std::array kNames{"squared_error", "smooth_l1", "huber", "binary_cross_entropy"};
  return kNames[static_cast<size_t>(function)];
}

Values NllLoss::decompose(const Values& in) const { return decompose(in, gather(in[0], 1, in[1])); }

Values NllLoss::decompose(const Values& in, Value picked_scores) const {
  const TargetWeights targets(in, 1);
  const Value losses = targets.weigh(-cast(picked_scores, opmath_dtype(picked_scores.dtype())));
  if (reduction == LossReduction::kNone) return {losses, constant_like(picked_scores, 0)};
  const Value total = sum_of_all(losses);
  const Value weight = sum_of_all(targets.weigh(constant_like(losses, 1)));
  return {reduction == LossReduction::kMean ? total / weight : total, weight};
}

Value NllLossGrad::at_targets(const Values& in) const {
  const TargetWeights targets(in, 2);
  OpmathInputs inputs(in);
  const Value grad = inputs.next();
  return targets.weigh(-(reduction == LossReduction::kMean ? grad / inputs.next() : grad));
}

Value NllLossGrad::spread(Value gradients, const Values& in) const {
  // Back ends compare floats faster than 64-bit integers, and float32 holds these exactly.
  constexpr int64_t kMostExactClasses = int64_t{1} << 24;
  const DType dtype = class_count <= kMostExactClasses ? DType::kF32 : DType::kI64;
  const Value classes = cast(in[2], dtype);
  const Value all = cast(emit(classes.graph(), Iota{class_count}), dtype);
  return where(equal(along_axis(all, 1, classes.rank()), classes), gradients, 0);
}

Value PointwiseLoss::decompose(const Values& in) const {
  OpmathInputs inputs(in);
  const Value x = inputs.next(), target = inputs.next(), option = inputs.next(in.size() > 2);
  const Value terms = loss_terms(function, x, target, option);
  if (reduction == LossReduction::kNone) return terms;
  return reshape((reduction == LossReduction::kMean ? mean : sum)(terms, identity_order(x.rank())),
                 {});
}

Value PointwiseLossGrad::decompose(const Values& in) const {
  OpmathInputs inputs(in);
  const Value x = inputs.next(), target = inputs.next(), grad = inputs.next(),
              option = inputs.next(in.size() > 3);
  const double share =
      reduction == LossReduction::kMean ? 1 / static_cast<double>(x.type().numel()) : 1;
  const Value error = x - target;
  if (function == LossFunction::kSquaredError) return 2 * share * error * grad;
  if (function == LossFunction::kHuber) return share * clamp(error, -option, option) * grad;
  if (function == LossFunction::kSmoothL1) {
    const Value unless_below = where(error >= option, 1, error / option);
    return share * where(error <= -option, -1, unless_below) * grad;
  }
  const Value divisor = at_least((1 - x) * x, kLeastDivisor);
  const Value unweighted = grad * error / divisor;
  return (option ? unweighted * option : unweighted) * share;
}

}  // namespace markstep
