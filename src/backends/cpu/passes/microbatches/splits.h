// The ways in which one node can run on equal parts of its operands, one part at a time.
#pragma once

#include "ir/graph.h"

namespace markstep::cpu {

struct Split {
  // Every part reads all of such an input.
  static constexpr int64_t kWhole = -1;
  // Such a result is the sum of what the parts give.
  static constexpr int64_t kSummed = -2;

  // The axis along which each input and each result is divided, or one of the above.
  Dims inputs, results;
};

// An op that is not known here has none.
c10::SmallVector<Split, 4> splits_of(const Graph& graph, NodeId node, int64_t parts);

// Adds the node for one part. A summed result is not rounded to 16 bits.
Values emit_part(const Graph& graph, NodeId node, const Split& split, int64_t parts, Values inputs);

}  // namespace markstep::cpu
