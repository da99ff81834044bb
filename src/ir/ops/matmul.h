#pragma once

#include "ir/graph.h"

namespace markstep {

// [M,K] x [K,N], or [B,M,K] x [B,K,N], in f32.
struct Matmul {
  static constexpr std::string_view kName = "matmul";
  static constexpr Trait kTraits = kNoTraits;

  static auto attrs() { return std::tuple(); }
  static bool accepts(const Dims& a, const Dims& b) {
    return a.rank() == b.rank() && (a.rank() == 2 || (a.rank() == 3 && a[0] == b[0])) &&
           a.back() == b[b.rank() - 2];
  }
  static Type infer(InputTypes in) {
    MS_INVARIANT(accepts(in[0].shape, in[1].shape), "matmul: cannot multiply {} by {}", in[0],
                 in[1]);
    Type result{DType::kF32, in[0].shape};
    result.shape.back() = in[1].shape.back();
    return result;
  }
};

inline Value matmul(Value a, Value b) { return emit(Matmul{}, {a, b}); }

}  // namespace markstep
