#pragma once

#include <memory>

#include "backends/cpu/kernels/api/contraction.h"

namespace markstep::kernels {

// Null where packing B would pay.
std::unique_ptr<Contraction> make_skinny_gemm_if_faster(const MatmulSpec& spec);

}  // namespace markstep::kernels
