// A loop visits elements in the order of memory, counting them from 0. That count is all that its
// nodes must agree on, so a loop runs through reshapes and permutes that move nothing.
#pragma once

#include "backends/cpu/kernels/api/partitioner.h"
#include "passes/plan.h"

namespace markstep::cpu {

// How an operand's address follows the loop's count. Each run is a group of axes that can be merged
// into one. A step along it adds `cut` to the count, and `stride` elements to the address.
struct Walk {
  struct Run {
    int64_t cut, stride;
  };
  c10::SmallVector<Run, 3> runs;

  Walk() = default;
  // The operand has `own_shape` and `strides`, and is broadcast to the loop's `shape`.
  Walk(const Dims& shape, const Dims& order, const Dims& own_shape, const Dims& strides);
  Walk(const Dims& shape, const Dims& order, const Dims& strides)
      : Walk(shape, order, shape, strides) {}

  bool is_straight() const { return runs.empty() || (runs.size() == 1 && runs[0].stride == 1); }
  int64_t stride_at(int64_t cut) const;
};

// The counts at which some operand's address jumps. Each divides the next, so they are the axes of
// a shape on which every operand has plain strides.
class Cuts {
 public:
  // Each returns false, and changes nothing, if some cut would then not divide the next.
  bool add(int64_t cut);
  bool add(const Cuts& other);
  bool add(const Walk& walk);

  const Dims& list() const { return cuts_; }
  // The shape has its outermost axis first, and at least two axes.
  kernels::Sizes shape(int64_t count) const;
  kernels::Sizes strides(const Walk& walk, int64_t count) const;

 private:
  Dims cuts_ = {1};
};

// Whether a loop can run over a matrix of this width, a block at a time.
inline bool fits_width(Cuts cuts, int64_t width) {
  return width > 1 && cuts.add(width) && cuts.list()[1] == width;
}

// Whether a fused loop runs this node. It runs elementwise nodes of every arithmetic dtype, and
// sums and moments of float32.
bool is_loop_node(const Graph& graph, NodeId node);

// What a loop node iterates over.
class Iteration {
 public:
  Iteration(const Plan& plan, NodeId node);

  int64_t count() const { return product(shape_); }
  // `value` is one of the node's inputs or results.
  Walk walk(ValueId value) const;
  // Whether the value is the whole of its root, visited in the order of memory.
  bool covers_root(ValueId value) const;

 private:
  const Plan& plan_;
  const Dims& shape_;
  Dims order_;
};

}  // namespace markstep::cpu
