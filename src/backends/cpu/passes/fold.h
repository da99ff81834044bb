// Folds a batch norm with known statistics into the convolution before it:
//
//   (conv(x, w) - mean) * scale + bias  ->  conv(x, w * scale) + (bias - mean * scale)
//
// It rounds differently. The weights are scaled at every step, so they must be few beside the
// result.
#pragma once

#include "passes/plan.h"

namespace markstep {

void fold_scales(Plan& plan);

}  // namespace markstep
