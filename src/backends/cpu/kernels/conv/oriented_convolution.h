// The forward pass and the input gradient are the same computation: each reads one image and writes
// another. For the input gradient, the window is flipped and the filter's two channel axes swap.
#pragma once

#include <optional>

#include "backends/cpu/kernels/api/contraction.h"
#include "backends/cpu/kernels/gemm/pack.h"

namespace markstep::kernels {

struct OrientedConvolution : ConvolutionSpec {
  explicit OrientedConvolution(const ConvolutionSpec& spec)
      : ConvolutionSpec(spec),
        is_forward(spec.direction == Direction::kForward),
        read(is_forward ? spec.input : spec.result),
        written(is_forward ? spec.result : spec.input) {}

  // Taps count in the direction of the read image's memory.
  int64_t filter_offset(int64_t tap) const {
    if (!is_forward) tap = taps() - 1 - tap;
    return tap / columns.size * filter_strides[2] + tap % columns.size * filter_strides[3];
  }

  // One tap of one group, as [read channel, written channel].
  TypedMatrix typed_weights(Elements filter, int64_t group, int64_t tap) const {
    const int64_t out_stride = filter_strides[0], in_stride = filter_strides[1];
    filter = filter + (group * (result.channels / groups) * out_stride + filter_offset(tap));
    return is_forward ? TypedMatrix{filter, in_stride, out_stride}
                      : TypedMatrix{filter, out_stride, in_stride};
  }
  StridedMatrix weights(const float* filter, int64_t group, int64_t tap) const {
    const TypedMatrix typed = typed_weights(filter, group, tap);
    return {typed.elements.floats(), typed.row_stride, typed.column_stride};
  }

  // The position that a tap reads for a written position. It may lie in the padding, and there is
  // none where a stride skips it.
  std::optional<int64_t> source(const Window& window, int64_t position, int64_t tap) const {
    if (is_forward) return window.position(position, tap);
    const int64_t travelled = position - window.position(0, window.size - 1 - tap);
    if (travelled % window.stride != 0) return std::nullopt;
    return travelled / window.stride;
  }

  bool is_forward;
  ImageSize read, written;
};

}  // namespace markstep::kernels
