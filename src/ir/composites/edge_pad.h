// Pads that repeat the value's own elements.
#pragma once

#include "ir/graph.h"

namespace markstep {

enum class Edge : uint8_t { kReflect, kReplicate };

inline std::string to_string(Edge edge) { return edge == Edge::kReflect ? "reflect" : "replicate"; }

// The element that a position repeats, which may lie before or after an axis of this length.
inline int64_t edge_source(Edge edge, int64_t position, int64_t length) {
  const int64_t last = length - 1;
  return edge == Edge::kReflect ? last - std::abs(last - std::abs(position))
                                : std::clamp<int64_t>(position, 0, last);
}

// Pads the last axes, of which there are as many as amounts. A negative amount cuts instead. With
// `kGrad`, it takes the gradient of such a result, and gives that of the input.
template <bool kGrad>
struct EdgePadOp {
  static constexpr std::string_view kName = kGrad ? "edge_pad_grad" : "edge_pad";
  static constexpr Trait kTraits = kNoTraits;
  Edge edge;
  Dims before, after;

  auto attrs() const { return std::tie(edge, before, after); }
  Type infer(InputTypes in) const { return {in[0].dtype, result_shape(in[0].shape)}; }
  Value decompose(const Values& in) const;

  Dims result_shape(Dims shape) const {
    for (int64_t axis = 0; axis < before.rank(); ++axis)
      shape.end()[axis - before.rank()] += (kGrad ? -1 : 1) * (before[axis] + after[axis]);
    return shape;
  }
};

using EdgePad = EdgePadOp<false>;
using EdgePadGrad = EdgePadOp<true>;

}  // namespace markstep
