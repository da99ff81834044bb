// ATen's own products (MKL and oneDNN), for the shapes on which they beat ours. They take no hooks.
#pragma once

#include <memory>

#include "backends/cpu/kernels/api/contraction.h"

namespace markstep::cpu {

bool library_is_faster(const kernels::MatmulSpec& spec);
bool library_is_faster(const kernels::ConvolutionSpec& spec);

std::unique_ptr<kernels::Contraction> library_contraction(const kernels::MatmulSpec& spec);
std::unique_ptr<kernels::Contraction> library_contraction(const kernels::ConvolutionSpec& spec);

}  // namespace markstep::cpu
