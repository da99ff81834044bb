// softmax(scale * Q K' + mask), dropped out, times V. No matrix of queries by keys is stored.
#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/kernels/api/partitioner.h"
#include "backends/cpu/kernels/api/precision.h"

namespace markstep::kernels {

struct AttentionSpec {
  // Of [sample, head, position]. The elements of a position are adjacent.
  using Strides = std::array<int64_t, 3>;

  int64_t batch, heads, key_heads, queries, keys, width;
  bool is_causal;
  Strides query, key, value, mask = {}, result = {}, result_grad = {};
  Partitioner partitioner = {};
  Precision precision = {};  // Its dtype is that of all tensors but the mask and the totals.
  DType mask_dtype = DType::kF32;
};

// A key whose mask is at most the first of these gets a weight of exactly 0, if the query has
// another key whose mask is above the second. Libraries mask with the dtype's lowest finite number.
inline constexpr float kHidingMask = -1e30F, kShowingMask = -1e29F;

struct AttentionInputs {
  const void *query, *key, *value;
  const void* mask;  // Added to the scores. May be null.
  float scale;
  // Weights are kept as `Kernels::bernoulli` would draw [sample, head, query, key].
  float kept_share;
  uint64_t random_key;
};

// What going forward gave, and its gradient. A total is the log of a query's sum of exponentials.
// Without totals, the softmax is computed again.
struct AttentionOutputs {
  const void* result;
  const float* totals;
  const void* result_grad;
};

// These, and the result and the totals, are dense: [sample, position, head, element].
struct AttentionGrads {
  void *query, *key, *value;
};

}  // namespace markstep::kernels
