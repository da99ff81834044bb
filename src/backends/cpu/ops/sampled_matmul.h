#pragma once

#include "ir/graph.h"

namespace markstep::cpu {

// (left [K,W], right [L,W], left's rows [N], right's rows [N]) -> [N,heads], in float32. Each entry
// is the dot product of its two rows, for each of `heads` equal parts of them. An entry with a row
// out of range is zero. Only the `messages` pass makes this op.
struct SampledMatmul {
  static constexpr std::string_view kName = "sampled_matmul";
  static constexpr Trait kTraits = kNoTraits;
  int64_t heads;

  auto attrs() const { return std::tie(heads); }
  Type infer(InputTypes in) const {
    MS_INVARIANT(in[0].dtype == DType::kF32 && in[1].dtype == DType::kF32 &&
                     in[0].shape[1] == in[1].shape[1] && in[0].shape[1] % heads == 0 &&
                     in[2].shape == in[3].shape,
                 "{}: rows of {} cannot multiply rows of {}", kName, in[0], in[1]);
    return {DType::kF32, {in[2].numel(), heads}};
  }
};

}  // namespace markstep::cpu
