#pragma once

#include <memory>

#include "backends/cpu/kernels/api/contraction.h"

namespace markstep::kernels {

// Returns null where the general GEMM, which packs B, is faster.
std::unique_ptr<Contraction> make_skinny_gemm_if_faster(const MatmulSpec& spec);

}  // namespace markstep::kernels
