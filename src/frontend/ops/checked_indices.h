// Turns a tensor of indices into the i64 value that a gather or a scatter takes.
#pragma once

#include "frontend/lowering/call.h"
#include "ir/ops/indexing.h"

namespace markstep::frontend {

inline bool is_index_dtype(DType dtype) { return dtype == DType::kI64 || dtype == DType::kI32; }

// The tensor's value, with size 1 along each axis that `expand` has widened.
inline Value unexpanded(const Tensor& tensor) {
  Dims shape = tensor.shape();
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    if (tensor.strides()[axis] == 0) shape[axis] = 1;
  }
  return slice(tensor.value(), Dims(shape.rank(), 0), shape, Dims(shape.rank(), 1));
}

// The indices, `unexpanded`. Those that came straight from the host are refused at the user's line,
// and need no node that can fail.
inline Value checked_in_shape(const Tensor& indices, const CheckIndices& rule) {
  const std::span<const int64_t> known = indices.known_integers();
  if (known.empty()) return emit(rule, {unexpanded(indices)});
  rule.check(known);
  const Value value = indices.value();
  return rule.counts_from_end() ? where(value < 0, value + static_cast<double>(rule.limit), value)
                                : value;
}

// All of the indices, as a vector.
inline Value checked_indices(const Tensor& indices, const CheckIndices& rule) {
  return reshape(broadcast(checked_in_shape(indices, rule), indices.shape()),
                 {product(indices.shape())});
}

// The rules for indices along a dimension of this size.
inline CheckIndices within_dim(std::string_view caller, int64_t dim, int64_t size,
                               ErrorKind error) {
  return {.caller = caller, .noun = "index", .limit = size, .error = error, .dim = dim};
}
inline CheckIndices from_either_end(std::string_view caller, int64_t dim, int64_t size) {
  return {.caller = caller, .noun = "index", .limit = size, .least = -size, .dim = dim};
}

}  // namespace markstep::frontend
