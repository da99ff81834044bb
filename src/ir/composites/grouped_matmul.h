#pragma once

#include "ir/graph.h"

namespace markstep {

// One matmul for each of G groups of different sizes, as in a mixture of experts. The last input
// holds where each group ends, as i32 [G], and the next group starts there.
//
//   (a [M,K], b [G,K,N], ends) -> [M,N]     The groups are runs of a's rows.
//   (a [M,K], b [K,N], ends)   -> [G,M,N]   The groups are runs of the K terms of each sum.
//
// An end is clamped to lie between its group's start and the end of the axis, so the op is safe on
// any data. A row that is in no group is zero.
struct GroupedMatmul {
  static constexpr std::string_view kName = "grouped_matmul";
  static constexpr Trait kTraits = kNoTraits;

  static auto attrs() { return std::tuple(); }
  static bool groups_rows(const Dims& b) { return b.rank() == 3; }
  static bool accepts(const Dims& a, const Dims& b, const Dims& ends) {
    return a.rank() == 2 && ends.rank() == 1 &&
           (b.rank() == 2 || (groups_rows(b) && b[0] == ends[0])) && a[1] == b.end()[-2];
  }
  static Type infer(InputTypes in);
  static Value decompose(const Values& in);
};

}  // namespace markstep
