// Finds the sizes, strides and dtypes of a call's results, and its errors, without waiting for the
// device.
//
// A trial runs the CPU kernel on stand-ins that have the operands' geometries. Meta kernels would
// cost less, but many ops have none, many need Python, and their strides and checks are not always
// the CPU kernel's.
#pragma once

#include "frontend/fallback/captured_call.h"

namespace markstep::frontend {

struct Trial {
  // The stand-ins, as the kernel left them, and what it returned.
  std::vector<at::Tensor> tensors;
  torch::jit::Stack returns;
  // Empty if no node can do what the kernel did, such as return a view or reshape an operand.
  std::optional<TypedAtenCall> typed;
};

// Raises what eager would. Only if the kernel refuses the stand-ins' values, as it does zeros for a
// divisor and ones for an index into one row, does it wait for the operands' real values.
Trial run_trial(const CapturedCall& captured);

}  // namespace markstep::frontend
