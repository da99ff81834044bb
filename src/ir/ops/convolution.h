// A convolution and its two gradients, in any real dtype. The input is [N,C,...] and the filter is
// [K,C/groups,...], whatever their layouts. 16-bit floats accumulate in float32.
#pragma once

#include "ir/ops/windows.h"

namespace markstep {

struct ConvolutionParams {
  Windows windows;
  int64_t groups = 1;

  auto attrs() const { return std::tie(windows, groups); }
  bool operator==(const ConvolutionParams&) const = default;

  bool accepts(const Dims& input, const Dims& filter) const;
  Dims output_shape(const Dims& input, const Dims& filter) const;
};

inline std::string to_string(const ConvolutionParams& how) {
  return text("{} g{}", how.windows, how.groups);
}

// (input, filter, bias [K] if any) -> output. A back end that keeps the bias in this op adds it
// before the output is rounded. Any other decomposes the op, which splits the bias off.
struct Convolution {
  static constexpr std::string_view kName = "conv";
  static constexpr Trait kTraits = kNoTraits;
  ConvolutionParams how;

  auto attrs() const { return std::tie(how); }
  Type infer(InputTypes in) const;
  Value decompose(const Values& in) const;
};

// (the output's gradient, filter, bias [C] if any) -> the input's gradient. This is also a
// transposed convolution, which is why it may have a bias.
struct ConvolutionInputGrad {
  static constexpr std::string_view kName = "conv_input_grad";
  static constexpr Trait kTraits = kNoTraits;
  ConvolutionParams how;
  Dims input_shape;

  auto attrs() const { return std::tie(how, input_shape); }
  Type infer(InputTypes in) const;
  Value decompose(const Values& in) const;
};

// (the output's gradient, input) -> the filter's gradient.
struct ConvolutionFilterGrad {
  static constexpr std::string_view kName = "conv_filter_grad";
  static constexpr Trait kTraits = kNoTraits;
  ConvolutionParams how;

  auto attrs() const { return std::tie(how); }
  Type infer(InputTypes in) const;
};

inline bool has_bias(InputTypes convolution) { return convolution.size() == 3; }

}  // namespace markstep
