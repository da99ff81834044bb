#include "ir/ops/pooling.h"

#include "ir/ops/elementwise.h"
#include "ir/ops/gather.h"
#include "ir/ops/views.h"

namespace markstep {

Value MaxPoolGrad::decompose(const Values& in) const {
  const Dims pooled = in[0].shape();
  const Dims flat = with_spatial_sizes(pooled, {product(spatial_sizes(pooled))});
  const Value zeros =
      broadcast(constant_like(in[0], 0), with_spatial_sizes(pooled, {product(sizes)}));
  const Value sums = scatter(zeros, kFirstSpatialAxis, cast(reshape(in[1], flat), DType::kI64),
                             reshape(in[0], flat), Scatter::kAdd);
  return reshape(sums, with_spatial_sizes(pooled, sizes));
}

}  // namespace markstep
