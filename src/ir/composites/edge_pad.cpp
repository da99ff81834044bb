#include "ir/composites/edge_pad.h"

#include "ir/ops/gather.h"
#include "ir/ops/indexing.h"

namespace markstep {

// The pad is a gather, and its gradient is a scatter.
template <bool kGrad>
Value EdgePadOp<kGrad>::decompose(const Values& in) const {
  const Value x = in[0];
  const Dims result = result_shape(x.shape());
  const Dims &plain = kGrad ? result : x.shape(), &padded = kGrad ? x.shape() : result;
  Dims axes;
  Values sources;
  for (int64_t each = 0; each < before.rank(); ++each) {
    if (before[each] == 0 && after[each] == 0) continue;
    const int64_t axis = x.rank() - before.rank() + each;
    const auto last = static_cast<double>(plain[axis] - 1);
    const Value position = iota(x.graph(), padded, axis) - static_cast<double>(before[each]);
    axes.push_back(axis);
    sources.push_back(edge == Edge::kReflect ? last - abs(last - abs(position))
                                             : clamp(position, 0, last));
  }
  if (!kGrad) return gather(x, axes, sources);
  return scatter({axes, Scatter::kAdd}, broadcast(constant_like(x, 0), result), sources, x);
}

template struct EdgePadOp<false>;
template struct EdgePadOp<true>;

}  // namespace markstep
