// How a mask passes through the ops that move or mix elements. Both analyses use these, one going
// forward and one going backward.
#pragma once

#include <unordered_map>

#include "backends/cpu/passes/hoister.h"
#include "backends/cpu/passes/rows/finiteness.h"
#include "backends/cpu/passes/rows/masks.h"
#include "ir/composites/attention.h"
#include "ir/ops/views.h"

namespace markstep::cpu {

class MaskFlow {
 public:
  // No mask is made from a value with more than `most_rows` elements, unless it masks attention.
  MaskFlow(const Graph& graph, const Finiteness& finiteness, Hoister& hoister, Masks& masks,
           int64_t most_rows)
      : graph(graph),
        finiteness(finiteness),
        masks(masks),
        hoister_(hoister),
        most_rows_(most_rows) {}

  const Dims& shape(ValueId value) const { return graph.type(value).shape; }

  // Whether an operand is early, and has one element for each row or token of the result.
  bool is_row_flag(ValueId operand, const Dims& result) const;
  // Where an early value is not zero, or where it is.
  Mask by_value(ValueId value, bool is_nonzero = true);

  // A part of a whole, as a slice, an update or a concatenation has it.
  struct Window {
    Dims whole, part, steps;
    // For each axis that shrinks. A concatenation has a fixed start.
    std::span<const ValueId> starts = {};
    int64_t fixed_start = 0;
  };
  Window window_of_slice(NodeId node) const;
  Window window_of_update(NodeId node) const;
  Mask cut_out(Mask of_whole, const Window& window);
  Mask put_in(Mask of_part, const Window& window);

  // The elements of a gather's or a scatter's table that the masked part of the selection reaches.
  Mask reached(Mask of_selection, const Dims& selection, NodeId node, const Dims& axes);

  // The elements of a matmul's third matrix that get a product of masked elements of the other two.
  enum Matrix : uint8_t { kLeft, kRight, kResult };
  Mask products(NodeId matmul, Matrix wanted, std::array<Mask, 3> given);

  // The scores to which a softmax's masks leave a weight other than 0.
  Mask visible_scores(NodeId statistics);
  // The same, for the exponential in that softmax. It is all elements for any other.
  Mask visible_to_exponential(NodeId node);

  // The keys that some queries attend to. The queries are a mask on [B,L], and the keys on [B,S].
  Mask keys_seen(NodeId attention, const AttentionOptions& op, Mask queries);
  // Between those masks, and those of a tensor with the samples first and the positions at `axis`.
  Mask positions_of(Mask mask, const Dims& shape, int64_t axis);
  Mask at_positions(Mask positions, const Dims& shape, int64_t axis);

  const Graph& graph;
  const Finiteness& finiteness;
  Masks& masks;

 private:
  // A window whose sizes are 1 along the axes that make no difference to the mask.
  std::optional<Window> narrowed(const Window& window, const Dims& extent, bool marks_part) const;
  Values starts_of(const Window& window, const Window& narrow, Graph& built);
  Mask visible(const Dims& shape, std::function<Value()> additive_mask);

  Hoister& hoister_;
  int64_t most_rows_;
  std::map<std::pair<ValueId, bool>, Mask> by_value_;
  std::unordered_map<ValueId, Mask> visible_;
};

}  // namespace markstep::cpu
