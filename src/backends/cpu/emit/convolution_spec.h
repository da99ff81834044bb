#pragma once

#include "backends/cpu/emit/implementation.h"
#include "ir/ops/convolution.h"

namespace markstep::cpu {

// `image` and `result` are as they were going forward.
inline kernels::ConvolutionSpec convolution_spec(kernels::Direction direction,
                                                 const ConvolutionParams& how, const Type& image,
                                                 const Type& result, const Dims& filter_strides,
                                                 const Target& target) {
  return {direction,
          image.shape[0],
          image_size(image),
          image_size(result),
          how.rows,
          how.columns,
          how.groups,
          {filter_strides[0], filter_strides[1], filter_strides[2], filter_strides[3]},
          target.threads,
          !target.highest_precision};
}

}  // namespace markstep::cpu
