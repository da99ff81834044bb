// Between an image [N,C,H,W] and the matrix of its patches, which is [N, C * taps, stops].
#pragma once

#include "ir/ops/windows.h"

namespace markstep {

Dims patches_shape(const Windows& windows, const Dims& image);

// A tap in the padding gives zero.
struct Im2col {
  static constexpr std::string_view kName = "im2col";
  static constexpr Trait kTraits = kNoTraits;
  Windows windows;

  auto attrs() const { return std::tie(windows); }
  Type infer(InputTypes in) const { return {in[0].dtype, patches_shape(windows, in[0].shape)}; }
  Value decompose(const Values& in) const;
};

// Adds up the patches where they overlap.
struct Col2im {
  static constexpr std::string_view kName = "col2im";
  static constexpr Trait kTraits = kNoTraits;
  Windows windows;
  Dims image_shape;

  auto attrs() const { return std::tie(windows, image_shape); }
  Type infer(InputTypes in) const {
    MS_INVARIANT(in[0].shape == patches_shape(windows, image_shape),
                 "col2im: {} are not the patches of {}", in[0], image_shape);
    return {in[0].dtype, image_shape};
  }
  Value decompose(const Values& in) const;
};

}  // namespace markstep
