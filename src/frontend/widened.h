// Runs a bfloat16 op in float32 and rounds its result once, as eager's kernels do. The casts then
// fuse with their neighbours.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace markstep::frontend {

bool has_bfloat16_instructions();

enum class Widening : uint8_t {
  kNever,
  kProduct,      // Only on a CPU with no bfloat16 instructions, where ATen's would be slow.
  kConvolution,  // On any other CPU, only for the shapes that oneDNN gets wrong.
  kFunction,     // Of bfloat16 tensors alone.
  kArithmetic,   // Also beside float32 tensors.
};

Widening widening_of(const c10::OperatorHandle& op);
// False if the arguments do not suit.
bool run_widened(const c10::OperatorHandle& op, Widening kind, torch::jit::Stack& stack);

}  // namespace markstep::frontend
