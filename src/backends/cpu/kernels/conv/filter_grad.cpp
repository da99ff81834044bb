// The filter's gradient is the matmul [result channels, pixels] x [pixels, taps x input channels].
// The second operand holds each pixel's window (im2col), and is only ever built a strip at a time.
#include <span>

#include "backends/cpu/kernels/conv/methods.h"
#include "backends/cpu/kernels/gemm/split_k_gemm.h"
#include "backends/cpu/kernels/simd.h"

namespace markstep::kernels {
namespace {

class FilterGradGemm final : public SplitKGemm {
 public:
  FilterGradGemm(const ConvolutionSpec& spec, int64_t in, int64_t out)
      : SplitKGemm({spec.groups,
                    out,
                    spec.taps() * in,
                    spec.result_images() * spec.result.pixels(),
                    {out, 1, spec.result.channels},
                    spec.precision},
                   spec.partitioner),
        spec_(spec),
        in_(spec.precision.words(in)) {
    // Two channels of bfloat16 are copied as one float.
    spec_.input.channels = spec.precision.words(spec.input.channels);
  }

 private:
  // Adjacent elements of a window, and where they go in a row of the strip.
  struct Piece {
    int64_t from, to, length, plane, line, column;
  };

  std::span<const Piece> pieces_of(const Strip& strip, bool merge, Scratch& scratch) const {
    auto* pieces = scratch.take<Piece>(strip.columns / in_ + 2);
    size_t count = 0;
    for (int64_t to = 0; to < strip.columns;) {
      const int64_t tap = (strip.first_column + to) / in_,
                    channel = (strip.first_column + to) % in_;
      const int64_t plane = tap / spec_.plane_taps() * spec_.planes.window.dilation;
      const int64_t line = tap % spec_.plane_taps() / spec_.columns.size * spec_.rows.dilation;
      const int64_t column = tap % spec_.columns.size * spec_.columns.dilation;
      const int64_t from = plane * spec_.input.elements() +
                           (line * spec_.input.width + column) * spec_.input.channels + channel;
      const int64_t length = std::min(in_ - channel, strip.columns - to);
      if (merge && count != 0 && pieces[count - 1].from + pieces[count - 1].length == from) {
        pieces[count - 1].length += length;
      } else {
        pieces[count++] = {from, to, length, plane, line, column};
      }
      to += length;
    }
    return {pieces, count};
  }

  void pack(const float* image, const Strip& strip, float* to, int64_t to_stride,
            Scratch& scratch) const override {
    if (spec_.precision.is_float32()) return copy_windows(image, strip, to, to_stride, scratch);
    const Scratch::Frame frame(scratch);
    Strip halved = strip;
    halved.first_column /= 2;
    halved.columns /= 2;
    const int64_t stride = odd_lines(halved.columns + kLanes);
    auto* windows = scratch.take<float>(strip.rows * stride);
    copy_windows(image, halved, windows, stride, scratch);
    pack_words({{windows, DType::kBF16}, 2 * stride, 1}, spec_.precision, strip.rows, strip.columns,
               to, to_stride);
  }

  void copy_windows(const float* image, const Strip& strip, float* to, int64_t to_stride,
                    Scratch& scratch) const {
    const Scratch::Frame frame(scratch);
    const std::span<const Piece> runs = pieces_of(strip, true, scratch);
    const std::span<const Piece> taps = pieces_of(strip, false, scratch);
    const auto [height, width, channels] = spec_.input;
    const Window rows = spec_.rows, columns = spec_.columns;
    const ImageSize result = spec_.result;
    const Planes planes = spec_.planes;
    int64_t sample = strip.first_row / result.pixels() / planes.result;
    int64_t z = strip.first_row / result.pixels() % planes.result;
    int64_t y = strip.first_row % result.pixels() / result.width,
            x = strip.first_row % result.width;

    for (int64_t left = strip.rows; left > 0; --left, to += to_stride) {
      const int64_t plane = planes.window.position(z, 0), line = rows.position(y, 0),
                    column = columns.position(x, 0);
      const int64_t corner =
          (((sample * planes.input + plane) * height + line) * width + column) * channels +
          strip.batch * in_;
      const auto copy = [&](Piece piece) MS_INLINE {
        const float* from = image + corner + piece.from;
        for_each_vector(piece.length, [&](int64_t at, int64_t lanes) MS_INLINE {
          store(to + piece.to + at, load(from + at, lanes));
        });
      };
      if (plane >= 0 && plane + planes.window.span() <= planes.input && line >= 0 &&
          line + rows.span() <= height && column >= 0 && column + columns.span() <= width) {
        for (const Piece& run : runs) copy(run);
      } else {
        for (const Piece& tap : taps) {
          if (static_cast<uint64_t>(plane + tap.plane) < static_cast<uint64_t>(planes.input) &&
              static_cast<uint64_t>(line + tap.line) < static_cast<uint64_t>(height) &&
              static_cast<uint64_t>(column + tap.column) < static_cast<uint64_t>(width)) {
            copy(tap);
          } else {
            for (int64_t at = 0; at < tap.length; at += kLanes) store(to + tap.to + at, Vec{});
          }
        }
      }
      // What is left in the last vector could be a denormal, which is slow to multiply.
      if (strip.columns % kLanes != 0) store(to + strip.columns, Vec{});
      if (++x < result.width) continue;
      x = 0;
      if (++y < result.height) continue;
      y = 0;
      if (++z < planes.result) continue;
      z = 0;
      ++sample;
    }
  }

  ConvolutionSpec spec_;
  int64_t in_;
};

}  // namespace

std::unique_ptr<Contraction> make_filter_grad(const ConvolutionSpec& spec) {
  return std::make_unique<FilterGradGemm>(spec, spec.input.channels / spec.groups,
                                          spec.result.channels / spec.groups);
}

}  // namespace markstep::kernels
