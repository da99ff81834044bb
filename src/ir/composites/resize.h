#pragma once

#include <array>

#include "ir/ops/windows.h"

namespace markstep {

enum class Resizing : uint8_t {
  kNearest,
  kNearestExact,
  kLinear,
  kLinearByCorners,  // As with `align_corners`.
  kSum,              // Adds up the windows of an adaptive pool.
};

inline std::string to_string(Resizing how) {
  return std::array{"nearest", "nearest_exact", "linear", "linear_by_corners",
                    "sum"}[static_cast<size_t>(how)];
}

// For each spatial axis, the factor by which distances grow. It is 0 where the sizes give it.
struct ScaleFactors : std::array<double, 3> {
  bool any() const { return *this != ScaleFactors{}; }
};

inline std::string to_string(const ScaleFactors& scales) {
  return text("[{}]", joined(scales, ","));
}

// Resamples the spatial axes of floats or bytes to `sizes`. With `kGrad`, it takes the gradient of
// such a result, and gives that of an input of these sizes.
template <bool kGrad>
struct ResizeOp {
  static constexpr std::string_view kName = kGrad ? "resize_grad" : "resize";
  static constexpr Trait kTraits = kNoTraits;
  Resizing how;
  Dims sizes;
  ScaleFactors scales = {};

  auto attrs() const { return std::tie(how, sizes, scales); }
  Type infer(InputTypes in) const { return resized(in[0], sizes); }
  Value decompose(const Values& in) const;
};

using Resize = ResizeOp<false>;
using ResizeGrad = ResizeOp<true>;

constexpr bool is_nearest(Resizing how) {
  return how == Resizing::kNearest || how == Resizing::kNearestExact;
}

// The dtype in which eager works out the positions that it samples.
constexpr DType position_dtype(Resizing how, DType dtype) {
  return !is_nearest(how) && (dtype == DType::kF64 || dtype == DType::kU8) ? DType::kF64
                                                                           : DType::kF32;
}

// How far apart two neighbours of the result lie in the input, rounded to `dtype` as eager does.
double source_step(Resizing how, int64_t length, int64_t new_length, double scale, DType dtype);

}  // namespace markstep
