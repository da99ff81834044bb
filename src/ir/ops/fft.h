#pragma once

#include <array>

#include "ir/graph.h"

namespace markstep {

// The discrete Fourier transform over some axes, in single or double precision.
struct Fft {
  static constexpr std::string_view kName = "fft";
  static constexpr Trait kTraits = kNoTraits;
  enum Kind : uint8_t {
    kForward,
    kInverse,
    kFromReal,  // Forward. Its result is the whole spectrum, or the first n / 2 + 1 elements.
    kToReal,    // Inverse. It reads the first n / 2 + 1 elements of a Hermitian spectrum.
  };
  // What the sums are divided by, for a signal of n elements. They are numbered as in PyTorch.
  enum Normalisation : uint8_t { kNone, kByRootN, kByN };

  Kind kind;
  Dims axes;
  int64_t length;  // The result's size along the last of `axes`, which is the one that is halved.
  Normalisation normalisation = kNone;

  auto attrs() const { return std::tie(kind, axes, length, normalisation); }
  Type infer(InputTypes in) const {
    const DType part = real_dtype(in[0].dtype);
    MS_INVARIANT((part == DType::kF32 || part == DType::kF64) &&
                     is_complex(in[0].dtype) == (kind != kFromReal),
                 "fft: cannot transform {}", in[0]);
    const DType whole = part == DType::kF32 ? DType::kC64 : DType::kC128;
    Type result{kind == kToReal ? part : whole, in[0].shape};
    result.shape[axes.back()] = length;
    return result;
  }

  // The axes that are not among `axes`, followed by those that are.
  static Dims batch_first_order(const Dims& axes, int64_t rank) {
    Dims order;
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
    }
    order.append(axes);
    return order;
  }
};

inline std::string to_string(Fft::Kind kind) {
  return std::array{"forward", "inverse", "from_real", "to_real"}[kind];
}

inline std::string to_string(Fft::Normalisation normalisation) {
  return std::array{"unscaled", "by_root_n", "by_n"}[normalisation];
}

}  // namespace markstep
