// PyTorch's type promotion.
#pragma once

#include "frontend/lowering/call.h"

namespace markstep::frontend {

// The dtype of a tensor, on the device or on the host. A Python number has none.
inline std::optional<DType> tensor_dtype(const TensorOrNumber& operand) {
  return operand.tensor ? operand.tensor->dtype() : operand.number.tensor_dtype;
}

// As `torch.result_type`, of the operands and of further Python numbers. Nothing if PyTorch refuses
// to promote them, or if the IR cannot compute in one of the dtypes.
std::optional<DType> promoted_dtype(std::span<const TensorOrNumber> operands,
                                    std::span<const Number> numbers = {});

// As `torch.promote_types`, which may raise.
DType promoted(DType a, DType b);

}  // namespace markstep::frontend
