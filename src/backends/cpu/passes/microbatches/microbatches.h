// Runs a transformer's forward and backward passes on one part of the batch after another.
//
// Only one part's activations are then in memory, and nothing is computed twice. The split starts
// at attention, whose first axis is the batch, and spreads through the nodes that treat samples
// apart. Sums over the batch, such as a weight's gradient, add up over the parts. Any other node
// waits for all the parts. The price is that each part reads and packs all the weights.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

// The most parts that the user asks for, or 0 if the compiler is to choose.
int64_t asked_microbatches();

void split_batch(Plan& plan);

}  // namespace markstep::cpu
