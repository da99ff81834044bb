// Reflection and replication pads. PyTorch lists the amounts in pairs, from the last axis
// backwards. A constant pad needs no lowering, since PyTorch makes it from a fill and a copy.
#include "frontend/lowering/lowering.h"
#include "frontend/ops/movement_arguments.h"
#include "ir/ops/gather.h"
#include "ir/ops/indexing.h"

namespace markstep::frontend {
namespace {

struct PadAmounts {
  Dims before, after, padded;

  // Nothing unless the list suits the shape, and leaves some elements.
  static std::optional<PadAmounts> of(const Dims& shape, const Dims& list) {
    constexpr int64_t kLargestAmount = int64_t{1} << 40;  // Sums of these cannot overflow.
    if (list.rank() % 2 != 0 || list.rank() / 2 > shape.rank() ||
        std::ranges::any_of(list, [](int64_t amount) {
          return amount > kLargestAmount || amount < -kLargestAmount;
        })) {
      return std::nullopt;
    }
    PadAmounts amounts{Dims(shape.rank(), 0), Dims(shape.rank(), 0), shape};
    for (int64_t pair = 0; pair < list.rank() / 2; ++pair) {
      const int64_t axis = shape.rank() - 1 - pair;
      amounts.before[axis] = list[2 * pair];
      amounts.after[axis] = list[2 * pair + 1];
      amounts.padded[axis] += list[2 * pair] + list[2 * pair + 1];
      if (amounts.padded[axis] <= 0) return std::nullopt;
    }
    return amounts;
  }
};

enum class Edge : uint8_t { kReflect, kReplicate };

// A pad that repeats the tensor's own elements is a gather, and its gradient is a scatter.
struct EdgePad {
  Dims shape, axes = {};
  Values sources = {};  // For each padded axis, the input position of each padded position.
  bool is_channels_last = false;

  static std::optional<EdgePad> of(Call& call, const Tensor& self, const Dims& list, Edge edge,
                                   int64_t spatial_axes) {
    const auto amounts = PadAmounts::of(self.shape(), list);
    const bool has_batch = self.rank() == spatial_axes + 2;
    if (!amounts || list.rank() != 2 * spatial_axes ||
        (!has_batch && self.rank() != spatial_axes + 1) || !is_common_dtype(self.dtype()) ||
        self.dtype() == DType::kBool) {
      return std::nullopt;
    }
    EdgePad pad{.shape = amounts->padded,
                .is_channels_last = has_batch && self.suggests_channels_last()};
    for (int64_t axis = 0; axis < self.rank(); ++axis) {
      const int64_t before = amounts->before[axis], after = amounts->after[axis];
      if (before == 0 && after == 0) continue;
      if (edge == Edge::kReflect && std::max(before, after) >= self.shape()[axis])
        return std::nullopt;
      const auto last = static_cast<double>(self.shape()[axis] - 1);
      const Value position = iota(call.graph(), pad.shape, axis) - static_cast<double>(before);
      pad.axes.push_back(axis);
      pad.sources.push_back(edge == Edge::kReflect ? last - abs(last - abs(position))
                                                   : clamp(position, 0, last));
    }
    return pad;
  }
};

template <Edge kEdge, int64_t kSpatialAxes>
Outcome lower_edge_pad(Call& call, const Tensor& self, const Dims& list) {
  const auto pad = EdgePad::of(call, self, list, kEdge, kSpatialAxes);
  if (!pad) return kDecline;
  const Value x = self.value();
  return give(
      in_format(pad->axes.empty() ? x : gather(x, pad->axes, pad->sources), pad->is_channels_last));
}

template <Edge kEdge, int64_t kSpatialAxes>
Outcome lower_edge_pad_backward(Call& call, const Tensor& gradient, const Tensor& self,
                                const Dims& list) {
  const auto pad = EdgePad::of(call, self, list, kEdge, kSpatialAxes);
  if (!pad || gradient.shape() != pad->shape || gradient.dtype() != self.dtype() ||
      is_integer(self.dtype())) {
    return kDecline;
  }
  Value sums = gradient.value();
  if (!pad->axes.empty()) {
    sums = scatter({pad->axes, Scatter::kAdd}, broadcast(constant_like(sums, 0), self.shape()),
                   pad->sources, sums);
  }
  return give(in_format(sums, pad->is_channels_last));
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
