#pragma once

#include "ir/type.h"

namespace markstep {

// How a tensor sees its storage.
struct Geometry {
  DType dtype = DType::kF32;
  Dims sizes = {}, strides = {};
  int64_t offset = 0;
  bool is_conjugate = false, is_negated = false;

  int64_t numel() const { return product(sizes); }
  // The least storage that it needs.
  int64_t end_byte() const {
    int64_t last = offset;
    for (int64_t axis = 0; axis < sizes.rank(); ++axis) last += (sizes[axis] - 1) * strides[axis];
    return numel() == 0 ? 0 : (last + 1) * size_of(dtype);
  }
  // Whether it is each byte of such a storage, once.
  bool covers(int64_t storage_bytes) const {
    return offset == 0 && numel() * size_of(dtype) == storage_bytes && is_dense(sizes, strides);
  }
  // The type of a storage that it covers.
  Type storage_type() const { return {dtype, reordered(sizes, memory_order(sizes, strides))}; }

  bool operator==(const Geometry&) const = default;
};

}  // namespace markstep
