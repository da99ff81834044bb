#pragma once

#include <memory>

#include "backends/cpu/kernels/api/contraction.h"

namespace markstep::kernels {

std::unique_ptr<Contraction> make_matmul(const MatmulSpec& spec);

}  // namespace markstep::kernels
