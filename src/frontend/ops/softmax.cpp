#include <algorithm>

#include "frontend/lowering/lowering.h"
#include "frontend/ops/log_softmax.h"
#include "ir/ops/indexing.h"
#include "ir/ops/reductions.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

template <bool kLog>
Outcome softmax(Call& /*call*/, const Floats& self, int64_t dim, bool widens) {
  const auto axis = axis_of(dim, self.rank());
  if (!axis || widens) return kDecline;
  Dims order = identity_order(self.rank());
  std::rotate(order.begin() + *axis, order.begin() + *axis + 1, order.end());
  const Value x = self.value(), totals = emit(SoftmaxTotals{}, {permute(x, order)});
  const Value shifted = x - permute(totals, inverse_order(order));
  const Value total = permute(totals.next(), inverse_order(order));
  return give(contiguous(kLog ? shifted - log(total) : exp(shifted) * (1 / total)));
}

// After a class loss the gradient has one value in each row, and need not be stored or summed.
Value log_softmax_gradient(Value grad, Value y, int64_t axis) {
  constexpr int64_t kMostExactColumns = int64_t{1} << 24;
  Graph& graph = grad.graph();
  if (const auto softmax = LogSoftmax::match(y))
    y = softmax->of(emit(Rematerialize{}, {softmax->logits}));
  if (graph.op_of(grad.id()).as<PlaceInRows>() == nullptr || axis != 1 ||
      y.shape()[1] > kMostExactColumns) {
    return grad - exp(y) * sum(grad, {axis});
  }
  const auto by_row = [&](int input) {
    return cast(reshape({graph, graph.inputs(graph.producer(grad.id()))[input]}, {y.shape()[0], 1}),
                DType::kF32);
  };
  const Value values = by_row(0), columns = by_row(1),
              all = cast(emit(graph, Iota{y.shape()[1]}), DType::kF32);
  return where(equal(all, columns), values, 0) - exp(y) * values;
}

template <bool kLog>
Outcome softmax_backward(Call& /*call*/, const Floats& gradient, const Floats& result, int64_t dim,
                         int64_t input_dtype) {
  const auto axis = axis_of(dim, result.rank());
  if (!axis || gradient.shape() != result.shape() || static_cast<DType>(input_dtype) != DType::kF32)
    return kDecline;
  const Value grad = gradient.value(), y = result.value();
  return give(contiguous(kLog ? log_softmax_gradient(grad, y, *axis)
                              : (grad - sum(grad * y, {*axis})) * y));
}

}  // namespace

const Family kSoftmaxFamily([](Lowerings& ops) {
  ops.add("_softmax", softmax<false>);
  ops.add("_log_softmax", softmax<true>);
  ops.add("_softmax_backward_data", softmax_backward<false>);
  ops.add("_log_softmax_backward_data", softmax_backward<true>);
});

}  // namespace markstep::frontend
