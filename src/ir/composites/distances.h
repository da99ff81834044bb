// Distances between the rows of matrices of floats, in the p-norm. `p` is from 0 to infinity.
#pragma once

#include "ir/graph.h"

namespace markstep {

// (a [...,N,D], b [...,M,D]) -> [...,N,M].
struct Cdist {
  static constexpr std::string_view kName = "cdist";
  static constexpr Trait kTraits = kNoTraits;
  double p;
  bool allows_matmul = false;  // For p = 2, a matmul is faster, but less accurate for near rows.

  auto attrs() const { return std::tie(p, allows_matmul); }
  static Type infer(InputTypes in) {
    Type result{in[0].dtype, in[0].shape};
    result.shape.back() = in[1].shape.end()[-2];
    return result;
  }
  Value decompose(const Values& in) const;
};

// (the distances' gradient, a, b, the distances) -> the gradient of a.
struct CdistGrad {
  static constexpr std::string_view kName = "cdist_grad";
  static constexpr Trait kTraits = kNoTraits;
  double p;

  auto attrs() const { return std::tie(p); }
  static Type infer(InputTypes in) { return {in[1].dtype, in[1].shape}; }
  Value decompose(const Values& in) const;
};

inline int64_t pair_count(int64_t rows) { return rows * (rows - 1) / 2; }

// x [N,D] -> the part of `Cdist` of x and x that lies above the diagonal, row by row.
struct Pdist {
  static constexpr std::string_view kName = "pdist";
  static constexpr Trait kTraits = kNoTraits;
  double p;

  auto attrs() const { return std::tie(p); }
  static Type infer(InputTypes in) { return {in[0].dtype, {pair_count(in[0].shape[0])}}; }
  Value decompose(const Values& in) const;
};

// (the distances' gradient, x, the distances) -> the gradient of x.
struct PdistGrad {
  static constexpr std::string_view kName = "pdist_grad";
  static constexpr Trait kTraits = kNoTraits;
  double p;

  auto attrs() const { return std::tie(p); }
  static Type infer(InputTypes in) { return {in[1].dtype, in[1].shape}; }
  Value decompose(const Values& in) const;
};

}  // namespace markstep
