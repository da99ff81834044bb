#pragma once

#include "frontend/lowering/call.h"
#include "ir/ops/indexing.h"
#include "ir/ops/views.h"

namespace markstep::frontend {

// The indices as a vector. Those that came straight from the host are refused at the user's line.
inline Value checked_indices(const Indices& indices, const CheckIndices& rule) {
  const Value flat = reshape(indices.value(), {product(indices.shape())});
  const std::span<const int64_t> known = indices.known_integers();
  rule.check(known);
  return known.empty() ? emit(rule, {flat}) : flat;
}

}  // namespace markstep::frontend
