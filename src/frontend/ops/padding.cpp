// Reflection and replication pads. PyTorch lists the amounts in pairs, from the last axis
// backwards. A constant pad needs no lowering, since PyTorch makes it from a fill and a copy.
#include "frontend/lowering/lowering.h"
#include "frontend/ops/movement_arguments.h"
#include "ir/composites/edge_pad.h"

namespace markstep::frontend {
namespace {

// Nothing unless the list suits the tensor, and leaves some elements.
std::optional<EdgePad> edge_pad_of(const Tensor& self, const Dims& list, Edge edge,
                                   int64_t spatial_axes) {
  constexpr int64_t kLargestAmount = int64_t{1} << 40;  // Sums of these cannot overflow.
  const int64_t leading_axes = self.rank() - spatial_axes;
  if (list.rank() != 2 * spatial_axes || (leading_axes != 1 && leading_axes != 2) ||
      !is_common_dtype(self.dtype()) || self.dtype() == DType::kBool ||
      std::ranges::max(list) > kLargestAmount || std::ranges::min(list) < -kLargestAmount) {
    return std::nullopt;
  }
  EdgePad pad{edge, {}, {}};
  for (int64_t axis = 0; axis < spatial_axes; ++axis) {
    const int64_t* amounts = &list[2 * (spatial_axes - 1 - axis)];
    const int64_t before = amounts[0], after = amounts[1],
                  length = self.shape()[leading_axes + axis];
    if (length + before + after <= 0 ||
        (edge == Edge::kReflect && std::max(before, after) >= length))
      return std::nullopt;
    pad.before.push_back(before);
    pad.after.push_back(after);
  }
  return pad;
}

template <bool kGrad>
Outcome edge_padded(const EdgePadOp<kGrad>& op, const Tensor& x, const Tensor& self) {
  const Dims none(op.before.rank(), 0);
  const Value result = op.before == none && op.after == none ? x.value() : emit(op, {x.value()});
  const bool has_batch = self.rank() == none.rank() + 2;
  return give(in_format(result, has_batch && self.suggests_channels_last()));
}

template <Edge kEdge, int64_t kSpatialAxes>
Outcome lower_edge_pad(Call& /*call*/, const Tensor& self, const Dims& list) {
  const auto pad = edge_pad_of(self, list, kEdge, kSpatialAxes);
  return pad ? edge_padded(*pad, self, self) : kDecline;
}

template <Edge kEdge, int64_t kSpatialAxes>
Outcome lower_edge_pad_backward(Call& /*call*/, const Tensor& gradient, const Tensor& self,
                                const Dims& list) {
  const auto pad = edge_pad_of(self, list, kEdge, kSpatialAxes);
  if (!pad || gradient.shape() != pad->result_shape(self.shape()) ||
      gradient.dtype() != self.dtype() || is_integer(self.dtype())) {
    return kDecline;
  }
  return edge_padded(EdgePadGrad{kEdge, pad->before, pad->after}, gradient, self);
}

template <int64_t kSpatialAxes>
void add_edge_pads(Lowerings& ops) {
  const auto name = [](std::string_view pattern) { return text(pattern, kSpatialAxes); };
  ops.add(name("reflection_pad{}d"), lower_edge_pad<Edge::kReflect, kSpatialAxes>);
  ops.add(name("replication_pad{}d"), lower_edge_pad<Edge::kReplicate, kSpatialAxes>);
  ops.add(name("reflection_pad{}d_backward"),
          lower_edge_pad_backward<Edge::kReflect, kSpatialAxes>);
  ops.add(name("replication_pad{}d_backward"),
          lower_edge_pad_backward<Edge::kReplicate, kSpatialAxes>);
}

}  // namespace

const Family kPaddingFamily([](Lowerings& ops) {
  add_edge_pads<1>(ops);
  add_edge_pads<2>(ops);
  add_edge_pads<3>(ops);
});

}  // namespace markstep::frontend
