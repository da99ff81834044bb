// The lengths are inputs of the program, so new ones compile nothing unless the longest target
// changes.
#include "ir/ops/ctc.h"

#include <numeric>

#include "frontend/lowering/lowering.h"
#include "frontend/ops/checked_indices.h"
#include "ir/ops/gather.h"
#include "ir/ops/movement.h"
#include "ir/ops/scan.h"

namespace markstep::frontend {
namespace {

struct CtcArguments {
  const Tensor &scores, &targets;
  const Dims &steps, &lengths;
  int64_t blank;

  int64_t longest() const { return std::ranges::max(lengths); }

  bool are_valid() const {
    const DType dtype = scores.dtype();
    if (scores.rank() != 3 || (dtype != DType::kF32 && dtype != DType::kF64) ||
        !is_index_dtype(targets.dtype()) || blank < 0 || blank >= scores.shape()[2]) {
      return false;
    }
    const int64_t batch = scores.shape()[1];
    if (steps.rank() != batch || lengths.rank() != batch || std::ranges::min(steps) < 0 ||
        std::ranges::max(steps) > scores.shape()[0] || std::ranges::min(lengths) < 0 ||
        longest() == 0 || longest() > product(targets.shape())) {
      return false;
    }
    // The targets are either padded or joined end to end.
    return targets.rank() == 2
               ? targets.shape()[0] == batch && targets.shape()[1] >= longest()
               : targets.shape() == Dims{std::reduce(lengths.begin(), lengths.end())};
  }

  // The first inputs of both ops.
  Values inputs(Call& call) const {
    const auto as_vector = [&](const Dims& numbers) {
      Values parts;
      for (const int64_t number : numbers)
        parts.push_back(reshape(call.scalar(Number{DType::kI64, 0, number}, DType::kI64), {1}));
      return concat(parts, 0);
    };
    const Value counts = as_vector(lengths), count_column = along_axis(counts, 0, 2);
    const Dims shape{lengths.rank(), longest()};
    const Value places = iota(call.graph(), shape, 1), given = cast(targets.value(), DType::kI64);
    const Value labels = targets.rank() == 2
                             ? narrow(given, 1, 0, longest())
                             : gather(along_axis(given, 0, 2), 0,
                                      cumulative_sum(count_column, 0) - count_column + places);
    return {scores.value(), where(places < count_column, labels, 0), as_vector(steps), counts};
  }
};

Outcome lower_ctc_loss(Call& call, const Tensor& scores, const Tensor& targets, const Dims& steps,
                       const Dims& lengths, int64_t blank) {
  const CtcArguments arguments{scores, targets, steps, lengths, blank};
  if (!arguments.are_valid()) return kDecline;
  Values inputs = arguments.inputs(call);
  // Eager would read past the log-probabilities.
  inputs[1] = emit(CheckIndices{"ctc_loss", "target", scores.shape()[2]}, {inputs[1]});
  const Values results = emit_all(CtcLoss{blank}, inputs);
  return give(contiguous(results[0]), contiguous(results[1]));
}

Outcome lower_ctc_loss_backward(Call& call, const Tensor& gradient, const Tensor& scores,
                                const Tensor& targets, const Dims& steps, const Dims& lengths,
                                const Tensor& losses, const Tensor& forward_variables,
                                int64_t blank, bool ignores_infinite_losses) {
  const CtcArguments arguments{scores, targets, steps, lengths, blank};
  const auto fits = [&](const Tensor& tensor, const Dims& shape) {
    return tensor.dtype() == scores.dtype() && tensor.shape() == shape;
  };
  if (!arguments.are_valid() || !fits(gradient, {steps.rank()}) || !fits(losses, {steps.rank()}) ||
      !fits(forward_variables, {steps.rank(), scores.shape()[0], 2 * arguments.longest() + 1})) {
    return kDecline;
  }
  Values inputs = arguments.inputs(call);
  inputs.append({losses.value(), forward_variables.value(), gradient.value()});
  return give(contiguous(emit(call.graph(), CtcLossGrad{blank, ignores_infinite_losses}, inputs)));
}

}  // namespace

const Family kCtcFamily([](Lowerings& ops) {
  ops.add("_ctc_loss", lower_ctc_loss);
  ops.add("_ctc_loss_backward", lower_ctc_loss_backward);
});

}  // namespace markstep::frontend
