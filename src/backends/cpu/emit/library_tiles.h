// oneDNN's micro-kernel for bfloat16, as PyTorch exports it. It uses AMX where there is one, and
// `vdpbf16ps` on the same packed operands elsewhere.
#pragma once

#include "backends/cpu/kernels/api/precision.h"

namespace markstep::cpu {

bool library_can_use_amx();

// False if the program has switched oneDNN off.
bool multiply_library_tiles(const kernels::TileProduct& product);

}  // namespace markstep::cpu
