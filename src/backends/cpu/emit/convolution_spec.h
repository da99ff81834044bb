#pragma once

#include "backends/cpu/bfloat16.h"
#include "backends/cpu/emit/spatial.h"
#include "ir/ops/convolution.h"

namespace markstep::cpu {

// Whether our kernels convolve such an operand. They take float32, over one or two axes.
inline bool has_convolution_kernel(const Type& operand) {
  return operand.dtype == DType::kF32 && operand.rank() <= 4;
}

// `input` and `output` are as they were going forward. One axis is an image one pixel wide.
inline kernels::ConvolutionSpec convolution_spec(kernels::Direction direction,
                                                 const ConvolutionParams& how, const Type& input,
                                                 const Type& output, const Dims& filter_strides,
                                                 const Target& target) {
  const bool has_columns = how.windows.rank() == 2;
  return {direction,
          input.shape[0],
          as_image(input),
          as_image(output),
          how.windows[0],
          has_columns ? how.windows[1] : Window{},
          how.groups,
          {filter_strides[0], filter_strides[1], filter_strides[2],
           has_columns ? filter_strides[3] : 1},
          partitioner_of(target),
          !target.highest_precision,
          precision_of(input.dtype, target)};
}

}  // namespace markstep::cpu
