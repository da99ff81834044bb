#pragma once

#include "ir/graph.h"

namespace markstep {

// [M,K] x [K,N], or [B,M,K] x [B,K,N], in any dtype of numbers. 16-bit floats accumulate in
// float32, and integers wrap around.
struct Matmul {
  static constexpr std::string_view kName = "matmul";
  static constexpr Trait kTraits = kNoTraits;

  static auto attrs() { return std::tuple(); }
  static bool accepts(const Dims& a, const Dims& b) {
    return a.rank() == b.rank() && (a.rank() == 2 || (a.rank() == 3 && a[0] == b[0])) &&
           a.back() == b[b.rank() - 2];
  }
  static Type infer(InputTypes in) {
    MS_INVARIANT(in[0].dtype == in[1].dtype && accepts(in[0].shape, in[1].shape),
                 "matmul: cannot multiply {} by {}", in[0], in[1]);
    Type result{in[0].dtype, in[0].shape};
    result.shape.back() = in[1].shape.back();
    return result;
  }
};

inline Value matmul(Value a, Value b) { return emit(Matmul{}, {a, b}); }

}  // namespace markstep
