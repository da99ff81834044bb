// Samples an input [N,C,H,W] at the points of a grid [N,P,Q,2]. A point is (x, y), and each of the
// two runs from -1 to 1 across the input.
#pragma once

#include "ir/ops/windows.h"

namespace markstep {

struct GridSampleParams {
  // Both are numbered as in PyTorch.
  enum class Interpolation : uint8_t { kBilinear, kNearest, kBicubic };
  enum class Padding : uint8_t { kZeros, kBorder, kReflection };

  Interpolation interpolation;
  Padding padding;
  bool aligns_corners;

  auto attrs() const { return std::tie(interpolation, padding, aligns_corners); }
  bool operator==(const GridSampleParams&) const = default;

  static bool accepts(const Dims& input, const Dims& grid) {
    return input.rank() == 4 && grid.rank() == 4 && grid[0] == input[0] && grid[3] == 2;
  }
  static Dims output_shape(const Dims& input, const Dims& grid) {
    MS_INVARIANT(accepts(input, grid), "{} is no grid for {}", grid, input);
    return with_spatial_sizes(input, {grid[1], grid[2]});
  }
};

std::string to_string(const GridSampleParams& how);

// (input, grid) -> [N,C,P,Q].
struct GridSample {
  static constexpr std::string_view kName = "grid_sample";
  static constexpr Trait kTraits = kNoTraits;
  GridSampleParams how;

  auto attrs() const { return std::tie(how); }
  static Type infer(InputTypes in) {
    return {in[0].dtype, GridSampleParams::output_shape(in[0].shape, in[1].shape)};
  }
  Value decompose(const Values& in) const;
};

// (the output's gradient, input, grid) -> the grid's gradient, and then the input's if it is
// wanted.
struct GridSampleGrad {
  static constexpr std::string_view kName = "grid_sample_grad";
  static constexpr Trait kTraits = kNoTraits;
  GridSampleParams how;
  bool wants_input_grad;

  auto attrs() const { return std::tie(how, wants_input_grad); }
  Types infer(InputTypes in) const {
    Types results{{in[2].dtype, in[2].shape}};
    if (wants_input_grad) results.push_back({in[1].dtype, in[1].shape});
    return results;
  }
  Values decompose(const Values& in) const;
};

}  // namespace markstep
