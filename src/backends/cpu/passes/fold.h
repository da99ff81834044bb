// Folds a batch norm with known statistics into the convolution before it:
//
//   (conv(x, w) - mean) * scale + bias  ->  conv(x, w * scale) + (bias - mean * scale)
//
// The two forms round differently. The weights are scaled anew at every step, so the pass acts only
// where they are few beside the elements of the result.
#pragma once

#include "passes/plan.h"

namespace markstep {

void fold_scales(Plan& plan);

}  // namespace markstep
