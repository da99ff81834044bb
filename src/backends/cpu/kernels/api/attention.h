// softmax(scale * Q K' + mask), dropped out, times V. No matrix of queries by keys is stored.
#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/kernels/api/partitioner.h"

namespace markstep::kernels {

struct AttentionSpec {
  // Of [sample, head, position]. The elements of a position are adjacent.
  using Strides = std::array<int64_t, 3>;

  int64_t batch, heads, key_heads, queries, keys, width;
  bool is_causal;
  Strides query, key, value, mask = {}, result = {}, result_grad = {};
  Partitioner partitioner = {};
};

struct AttentionInputs {
  const float *query, *key, *value;
  const float* mask;  // Added to the scores. May be null.
  float scale;
  // Weights are kept as `Kernels::bernoulli` would draw [sample, head, query, key].
  float kept_share;
  uint64_t random_key;
};

// What going forward gave, and its gradient. A total is the log of a query's sum of exponentials.
// Without totals, the softmax is computed again.
struct AttentionOutputs {
  const float *result, *totals, *result_grad;
};

// These, and the result and the totals, are dense: [sample, position, head, element].
struct AttentionGrads {
  float *query, *key, *value;
};

}  // namespace markstep::kernels
