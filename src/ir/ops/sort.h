// Ordering along an axis, of any real dtype. NaN counts as the largest value. A sort or a top-k has
// two results: the values, and the i64 indices that they had along the axis.
#pragma once

#include "ir/ops/views.h"

namespace markstep {

struct Sort {
  static constexpr std::string_view kName = "sort";
  static constexpr Trait kTraits = kNoTraits;
  int64_t axis;
  bool descending = false;
  // Whether equal values keep their order. Otherwise the back end orders them, the same at every
  // run.
  bool stable = true;

  auto attrs() const { return std::tie(axis, descending, stable); }
  Types infer(InputTypes in) const {
    MS_INVARIANT(axis >= 0 && axis < in[0].rank() && !is_complex(in[0].dtype),
                 "cannot sort {} along {}", in[0], axis);
    return {{in[0].dtype, in[0].shape}, {DType::kI64, in[0].shape}};
  }
};

// The k largest or smallest values. The back end chooses among equal ones, the same at every run.
struct TopK {
  static constexpr std::string_view kName = "top_k";
  static constexpr Trait kTraits = kNoTraits;
  int64_t axis, k;
  bool largest = true;
  bool sorted = true;  // Otherwise the back end also chooses their order.

  auto attrs() const { return std::tie(axis, k, largest, sorted); }
  Types infer(InputTypes in) const {
    Types results = Sort{axis}.infer(in);
    MS_INVARIANT(k > 0 && k <= in[0].shape[axis], "{} has no top {} along {}", in[0], k, axis);
    for (Type& result : results) result.shape[axis] = k;
    return results;
  }
  Values decompose(const Values& in) const {
    Values results = emit_all(Sort{axis, largest}, in);
    for (Value& result : results) result = narrow(result, axis, 0, k);
    return results;
  }
};

// (sequences [B,N], values [B,M]) -> i64 [B,M], where each value belongs in its row's sequence.
struct SearchSorted {
  static constexpr std::string_view kName = "search_sorted";
  static constexpr Trait kTraits = kNoTraits;
  bool after_equals;  // Otherwise a value goes before the elements that equal it.

  auto attrs() const { return std::tie(after_equals); }
  static Type infer(InputTypes in) {
    MS_INVARIANT(in[0].rank() == 2 && in[1].rank() == 2 && in[0].shape[0] == in[1].shape[0] &&
                     in[0].dtype == in[1].dtype,
                 "cannot search {} for {}", in[0], in[1]);
    return {DType::kI64, in[1].shape};
  }
  Value decompose(const Values& in) const;
};

}  // namespace markstep
