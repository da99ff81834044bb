// Joins a large linear layer, the cross-entropy of its result and their gradients into one node,
// which works a chunk of rows at a time and skips those whose labels are ignored.
//
// A language model's logits are often the largest tensor of its step. The pass acts only where
// nothing but the loss reads them, and where the loss's gradient is known before the loss is.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

// Whether a node is a loss over enough logits for that.
bool is_large_loss(const Graph& graph, NodeId node);

void fuse_output_layers(Plan& plan);

}  // namespace markstep::cpu
