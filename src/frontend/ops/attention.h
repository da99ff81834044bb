// Attention with dropout, which no ATen op stands for.
#pragma once

#include "frontend/lowering/lowering.h"

namespace markstep::frontend {

// (query, key, value, is_causal, mask?, scale?, kept share, random key) -> the result and its
// logsumexp.
Lowering attention_with_dropout();
// The same, then the result's gradient, the result and the logsumexp -> the three gradients.
Lowering attention_with_dropout_backward();
// (the weights' shape, the query, kept share, random key) -> which of the weights are kept.
Lowering kept_attention_weights();

}  // namespace markstep::frontend
