// Two-dimensional convolution in f32, in its three directions. Images are [N,C,H,W] and filters
// [K,C/groups,R,S], whatever their layouts.
#pragma once

#include "ir/graph.h"
#include "support/window.h"

namespace markstep {

struct ConvolutionParams {
  Window rows, columns;
  int64_t groups = 1;

  auto attrs() const { return std::tie(rows, columns, groups); }
  bool operator==(const ConvolutionParams&) const = default;

  bool accepts(const Dims& image, const Dims& filter) const {
    return image.rank() == 4 && filter.rank() == 4 && image[1] == filter[1] * groups &&
           filter[0] % groups == 0 && filter[2] == rows.size && filter[3] == columns.size &&
           rows.stops(image[2]) > 0 && columns.stops(image[3]) > 0;
  }
  Dims result(const Dims& image, const Dims& filter) const {
    MS_INVARIANT(accepts(image, filter), "convolution: {} cannot filter {}", filter, image);
    return {image[0], filter[0], rows.stops(image[2]), columns.stops(image[3])};
  }
};

inline std::string to_string(const ConvolutionParams& how) {
  return text("{} {} g{}", how.rows, how.columns, how.groups);
}

// (image, filter) -> result.
struct Convolution {
  static constexpr std::string_view kName = "conv";
  static constexpr Trait kTraits = kNoTraits;
  ConvolutionParams how;

  auto attrs() const { return std::tie(how); }
  Type infer(InputTypes in) const { return {DType::kF32, how.result(in[0].shape, in[1].shape)}; }
};

// (the result's gradient, filter) -> the image's gradient. Also a transposed convolution.
struct ConvolutionInputGrad {
  static constexpr std::string_view kName = "conv_input_grad";
  static constexpr Trait kTraits = kNoTraits;
  ConvolutionParams how;
  Dims image;

  auto attrs() const { return std::tie(how, image); }
  Type infer(InputTypes in) const {
    MS_INVARIANT(how.result(image, in[1].shape) == in[0].shape, "{}: {} does not come from {}",
                 kName, in[0], image);
    return {DType::kF32, image};
  }
};

// (the result's gradient, image) -> the filter's gradient.
struct ConvolutionFilterGrad {
  static constexpr std::string_view kName = "conv_filter_grad";
  static constexpr Trait kTraits = kNoTraits;
  ConvolutionParams how;

  auto attrs() const { return std::tie(how); }
  Type infer(InputTypes in) const {
    const Dims filter{in[0].shape[1], in[1].shape[1] / how.groups, how.rows.size, how.columns.size};
    MS_INVARIANT(how.result(in[1].shape, filter) == in[0].shape, "{}: {} does not come from {}",
                 kName, in[0], in[1]);
    return {DType::kF32, filter};
  }
};

// (the result's gradient, filter, image) -> the last two ops' results. A back end may pair them so.
struct ConvolutionGrads {
  static constexpr std::string_view kName = "conv_grads";
  static constexpr Trait kTraits = kNoTraits;
  ConvolutionParams how;

  auto attrs() const { return std::tie(how); }
  Types infer(InputTypes in) const {
    return {ConvolutionInputGrad{how, in[2].shape}.infer(in), {DType::kF32, in[1].shape}};
  }
};

}  // namespace markstep
