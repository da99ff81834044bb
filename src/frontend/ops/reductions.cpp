#include "ir/ops/reductions.h"

#include <algorithm>

#include "frontend/lowering/lowering.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

template <Value (*kReduce)(Value, const Dims&)>
Outcome reduce(Call& /*call*/, const Floats& self, const std::optional<Dims>& dims, bool keeps_axes,
               std::optional<int64_t> dtype) {
  if (dtype && static_cast<DType>(*dtype) != DType::kF32) return kDecline;
  Dims axes = dims && !dims->empty() ? *dims : identity_order(self.rank());
  for (int64_t& axis : axes) axis = axis_of(axis, self.rank()).value_or(-1);
  std::ranges::sort(axes);
  if ((!axes.empty() && axes[0] < 0) || std::ranges::adjacent_find(axes) != axes.end())
    return kDecline;

  const Value result = kReduce(self.value(), axes);
  Dims shape;
  for (int64_t axis = 0; axis < self.rank(); ++axis) {
    if (keeps_axes || !std::ranges::binary_search(axes, axis))
      shape.push_back(result.shape()[axis]);
  }
  return give(contiguous(reshape(result, shape)));
}

Value length(Value x, const Dims& axes) {
  return count_along(x, axes) == 1 ? abs(x) : sqrt(sum(square(x), axes));
}
Value total_size(Value x, const Dims& axes) { return sum(abs(x), axes); }

Outcome vector_norm(Call& call, const Floats& self, const Number& order,
                    const std::optional<Dims>& dims, bool keeps_axes,
                    std::optional<int64_t> dtype) {
  if (order.real != 1 && order.real != 2) return kDecline;
  return (order.real == 2 ? reduce<length> : reduce<total_size>)(call, self, dims, keeps_axes,
                                                                 dtype);
}

Outcome norm(Call& call, const Floats& self, const Number& order, const Dims& dims,
             bool keeps_axes) {
  return vector_norm(call, self, order, dims, keeps_axes, std::nullopt);
}

}  // namespace

const Family kReductionsFamily([](Lowerings& ops) {
  ops.add("linalg_vector_norm", vector_norm);
  ops.add("norm.ScalarOpt_dim", norm);
  ops.add("sum.dim_IntList", reduce<sum>);
  ops.add("mean.dim", reduce<mean>);
});

}  // namespace markstep::frontend
