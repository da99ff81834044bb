// Calls the MKL in PyTorch directly. ATen would plan the transform at every call, allocate its
// result, and leave us to copy it.
#pragma once

#include "backends/cpu/emit/implementation.h"
#include "ir/ops/fft.h"

namespace markstep::cpu {

// The input and the result are dense, with the op's axes innermost. The kernel is empty if there is
// no MKL, for the whole spectrum of a real signal, and for large signals that are too few to share
// among the threads.
Kernel mkl_fft_kernel(const Fft& op, const Site& site);

}  // namespace markstep::cpu
