// The forward pass and the input gradient are the same computation: each reads one image and writes
// another. For the input gradient, the window is flipped and the filter's two channel axes swap.
#pragma once

#include <optional>

#include "backends/cpu/kernels/api/contraction.h"
#include "backends/cpu/kernels/gemm/pack.h"

namespace markstep::kernels {

// The position that a tap reads for a written position. It may lie in the padding, and there is
// none where a stride skips it.
inline std::optional<int64_t> tap_source(const Window& window, bool is_forward, int64_t position,
                                         int64_t tap) {
  if (is_forward) return window.position(position, tap);
  const int64_t travelled = position - window.position(0, window.size - 1 - tap);
  if (travelled % window.stride != 0) return std::nullopt;
  return travelled / window.stride;
}

struct OrientedPlanes {
  OrientedPlanes(const Planes& planes, bool is_forward)
      : window(planes.window),
        is_forward(is_forward),
        read(is_forward ? planes.input : planes.result),
        written(is_forward ? planes.result : planes.input) {}

  // The image that a tap reads for a written image, if any. Both are counted through the batch.
  std::optional<int64_t> source(int64_t image, int64_t tap) const {
    const int64_t plane = tap_source(window, is_forward, image % written, tap).value_or(-1);
    if (plane < 0 || plane >= read) return std::nullopt;
    return image / written * read + plane;
  }

  Window window;
  bool is_forward;
  int64_t read, written;
};

struct OrientedConvolution : ConvolutionSpec {
  explicit OrientedConvolution(const ConvolutionSpec& spec)
      : ConvolutionSpec(spec),
        is_forward(spec.direction == Direction::kForward),
        read(is_forward ? spec.input : spec.result),
        written(is_forward ? spec.result : spec.input),
        stack(spec.planes, is_forward) {}

  int64_t read_images() const { return batch * stack.read; }
  int64_t written_images() const { return batch * stack.written; }

  // Taps count in the direction of the read image's memory.
  int64_t filter_offset(int64_t tap) const {
    if (!is_forward) tap = taps() - 1 - tap;
    return tap / plane_taps() * filter_plane_stride +
           tap % plane_taps() / columns.size * filter_strides[2] +
           tap % columns.size * filter_strides[3];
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

  bool is_forward;
  ImageSize read, written;
  OrientedPlanes stack;
};

}  // namespace markstep::kernels
