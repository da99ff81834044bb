// The strides that PyTorch's TensorIterator gives the result of a pointwise op.
#pragma once

#include "frontend/lowering/call.h"

namespace markstep::frontend {

struct IteratedOperand {
  const Tensor* tensor;  // Null for a number.
  // Eager first copies a tensor of another dtype, and then goes by the copy's strides.
  bool is_converted = false;
};

Dims pointwise_strides(std::span<const IteratedOperand> operands, const Dims& shape);

// The same for operands that all have this shape, given by their strides.
Dims same_shape_strides(const Dims& shape, std::span<const Dims> operands);

// The general rule behind that. Each operand's strides have the rank of `shape`, and are 0 where it
// is broadcast.
Dims ordered_strides(const Dims& shape, std::span<const Dims> operands);

}  // namespace markstep::frontend
