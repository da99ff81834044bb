// Cuts a loop into blocks for the threads.
//
// Each block adds into partial totals of its own, for the range of each reduction that it reaches.
// The cut keeps these few beside the loop's elements, however many threads there are.
#pragma once

#include "backends/cpu/kernels/loop/space.h"

namespace markstep::kernels {

// The same loop with its blocks chosen. Its row axes may come in another order.
LoopSpec partitioned(LoopSpec spec);

Rectangle area_of(const Blocks& blocks, int64_t block);

// Some adjacent elements of an operand.
struct Reach {
  int64_t first, count;
};

// The smallest range that holds all that the area touches of an operand with these strides.
Reach reach_of(const Sizes& shape, const Sizes& strides, const Rectangle& area);

}  // namespace markstep::kernels
