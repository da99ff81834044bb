// ATen's matmuls and convolutions, which are MKL's and oneDNN's. They run the dtypes that our
// kernels lack, and the float32 shapes on which they are faster. Nothing fuses with them.
#pragma once

#include <memory>

#include "backends/cpu/emit/implementation.h"
#include "ir/ops/convolution.h"

namespace markstep::cpu {

bool library_is_faster(const kernels::MatmulSpec& spec);
bool library_is_faster(const kernels::ConvolutionSpec& spec);

std::unique_ptr<kernels::Contraction> library_contraction(const kernels::MatmulSpec& spec);
std::unique_ptr<kernels::Contraction> library_contraction(const kernels::ConvolutionSpec& spec);

void library_matmul(const kernels::MatmulSpec& spec, DType dtype, const void* a, const void* b,
                    void* result, ThreadPool& workers);

// oneDNN reorders any other format, whereas ATen's plain kernels are written for row-major.
inline bool library_convolves_channels_last(DType dtype) {
  return opmath_dtype(dtype) == DType::kF32;
}

// All operands but the filter are dense, in the format above.
struct LibraryConvolution {
  kernels::Direction direction;
  DType dtype;
  ConvolutionParams how;
  Dims input, filter;  // Their shapes, as they were going forward.
  Dims filter_strides;
};

// The node's third input, if it has one, is the bias.
Kernel library_kernel(LibraryConvolution convolution, const Site& site);

}  // namespace markstep::cpu
