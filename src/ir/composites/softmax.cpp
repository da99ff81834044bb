#include "ir/composites/softmax.h"

#include <limits>

#include "ir/composites/operands.h"

namespace markstep {

Values SoftmaxStatistics::decompose(const Values& in) const {
  const Value x = OpmathInputs(in).next(), largest = amax(x, {axis});
  const Value shift = where(equal(largest, -std::numeric_limits<double>::infinity()), 0, largest);
  return {shift, sum(exp(x - shift), {axis})};
}

Value Softmax::decompose(const Values& in) { return exp(OpmathInputs(in).next() - in[1]) * in[2]; }

Value LogSoftmax::decompose(const Values& in) { return OpmathInputs(in).next() - in[1] - in[2]; }

Value SoftmaxGrad::decompose(const Values& in) const {
  OpmathInputs inputs(in);
  const Value grad = inputs.next(), y = inputs.next();
  if (!is_log) return (grad - sum(grad * y, {axis})) * y;
  const Value total = sum(grad, {axis});
  return grad - exp(y) * total;
}

Value softmax(Value x, int64_t axis) {
  const Value shift = emit(SoftmaxStatistics{axis}, {x});
  return emit(Softmax{}, {x, shift, 1 / shift.next()});
}

Value log_softmax(Value x, int64_t axis) {
  const Value shift = emit(SoftmaxStatistics{axis}, {x});
  return emit(LogSoftmax{}, {x, shift, log(shift.next())});
}

Value safe_softmax(Value x, int64_t axis) {
  const Value shift = emit(SoftmaxStatistics{axis}, {x}), total = shift.next();
  const Value is_masked = equal(total, 0);
  return emit(Softmax{}, {x, shift, where(is_masked, 0, 1 / total)});
}

}  // namespace markstep
