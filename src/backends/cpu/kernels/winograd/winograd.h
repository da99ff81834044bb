// Convolution by Winograd's F(4x4, 3x3): 36 multiplications for a tile that directly takes 144.
//
// Each task transforms some tiles, multiplies them at each of the 36 points by a small GEMM over
// the channels, and transforms back, all in the cache. A result that is near zero or not finite is
// computed again directly, so zeros, signs, infinities and NaNs fall where eager's do.
//
// A volume is tiled plane by plane. The planes under the window count as further channels of one
// image, which are called stacked channels.
#pragma once

#include <memory>

#include "backends/cpu/kernels/api/contraction.h"

namespace markstep::kernels::winograd {

// Null where it does not apply, or the cost model favours direct sums.
std::unique_ptr<Contraction> make_if_faster(const ConvolutionSpec& spec);

// What follows is shared among this folder's files.

// Each is null if it would take longer than `budget`.
std::unique_ptr<Contraction> make_filtering(const ConvolutionSpec& spec, Work budget);
std::unique_ptr<Contraction> make_filter_grad(const ConvolutionSpec& spec, Work budget);

}  // namespace markstep::kernels::winograd
