// Pooling and resizing of f32 images [N,C,H,W]. A pool names its result's size, since its last
// window may hang over the edge.
#pragma once

#include <array>

#include "ir/graph.h"
#include "support/window.h"

namespace markstep {

inline Type resized_image(const Type& x, int64_t height, int64_t width, DType dtype = DType::kF32) {
  MS_INVARIANT(x.rank() == 4 && x.dtype == DType::kF32, "cannot pool {}", x);
  return {dtype, {x.shape[0], x.shape[1], height, width}};
}

// Each window's maximum, and where in its plane it lies (row * W + column), as i32. The first of
// equals wins, and the last NaN.
struct MaxPool {
  static constexpr std::string_view kName = "max_pool";
  static constexpr Trait kTraits = kNoTraits;
  Window rows, columns;
  int64_t height, width;

  auto attrs() const { return std::tie(rows, columns, height, width); }
  Types infer(InputTypes in) const {
    return {resized_image(in[0], height, width), resized_image(in[0], height, width, DType::kI32)};
  }
};

// (gradient, places) -> an image of this size, each gradient added at its place. The windows along
// the rows only say where to look first.
struct MaxPoolGrad {
  static constexpr std::string_view kName = "max_pool_grad";
  static constexpr Trait kTraits = kNoTraits;
  Window rows;
  int64_t height, width;

  auto attrs() const { return std::tie(rows, height, width); }
  Type infer(InputTypes in) const {
    MS_INVARIANT(in[1].dtype == DType::kI32 && in[1].shape == in[0].shape,
                 "{}: {} are not the places of {}", kName, in[1], in[0]);
    return resized_image(in[0], height, width);
  }
};

// Each window's sum, or with `kGrad` the reverse: each element added over its window.
template <bool kGrad>
struct SumPoolOp {
  static constexpr std::string_view kName = kGrad ? "sum_pool_grad" : "sum_pool";
  static constexpr Trait kTraits = kNoTraits;
  Window rows, columns;
  int64_t height, width;

  auto attrs() const { return std::tie(rows, columns, height, width); }
  Type infer(InputTypes in) const { return resized_image(in[0], height, width); }
};

using SumPool = SumPoolOp<false>;
using SumPoolGrad = SumPoolOp<true>;

enum class Resizing : uint8_t { kNearest, kBilinear, kBilinearByCorners, kSum };

inline std::string to_string(Resizing how) {
  return std::array{"nearest", "bilinear", "bilinear_by_corners", "sum"}[static_cast<size_t>(how)];
}

// An image at another size, or with `kGrad` the gradient of making it from an image of this size.
template <bool kGrad>
struct ResizeOp {
  static constexpr std::string_view kName = kGrad ? "resize_grad" : "resize";
  static constexpr Trait kTraits = kNoTraits;
  Resizing how;
  int64_t height, width;

  auto attrs() const { return std::tie(how, height, width); }
  Type infer(InputTypes in) const { return resized_image(in[0], height, width); }
};

using Resize = ResizeOp<false>;
using ResizeGrad = ResizeOp<true>;

}  // namespace markstep
