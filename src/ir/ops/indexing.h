// Ops that make and check the indices of a `Gather` or a `Scatter`.
#pragma once

#include "ir/ops/elementwise.h"
#include "ir/ops/views.h"

namespace markstep {

// Raises unless each i32 or i64 index is in [least, limit) or is `allowed`. It gives the indices as
// i64. If `least` is negative, a negative index counts from the end, and `limit` is added to it.
struct CheckIndices {
  static constexpr std::string_view kName = "check_indices";
  static constexpr Trait kTraits = kFallible;
  std::string_view caller;  // Static text, as is `noun`.
  // With no noun, `caller` is the whole message, and `{}` in it stands for the bad value.
  std::string_view noun;
  int64_t limit;
  int64_t allowed = 0;  // Where no index is exempt, this is any that is in range.
  int64_t least = 0;
  ErrorKind error = ErrorKind::kIndex;
  int64_t dim = -1;  // The dimension that the message names, if any.

  auto attrs() const {
    return std::tuple(caller, noun, limit, allowed, least, static_cast<int>(error), dim);
  }
  static Type infer(InputTypes in) {
    MS_INVARIANT(in[0].dtype == DType::kI64 || in[0].dtype == DType::kI32, "{} cannot be indices",
                 in[0]);
    return {DType::kI64, in[0].shape};
  }

  bool counts_from_end() const { return least < 0; }
  bool accepts(int64_t index) const {
    return (index >= least && index < limit) || index == allowed;
  }
  [[noreturn]] void refuse(int64_t index) const;
  void check(std::span<const int64_t> indices) const {
    for (const int64_t index : indices) {
      if (!accepts(index)) refuse(index);
    }
  }
};

// Raises a RuntimeError with this static message if any flag is set. It gives i64 zeros, which the
// guarded result must depend on.
inline Value check_none(Value flags, std::string_view message) {
  return emit(CheckIndices{.caller = message, .noun = {}, .limit = 1, .error = ErrorKind::kRuntime},
              {cast(flags, DType::kI64)});
}

// 0, 1, 2 and so on.
struct Iota {
  static constexpr std::string_view kName = "iota";
  static constexpr Trait kTraits = kNoTraits;
  int64_t length;

  auto attrs() const { return std::tie(length); }
  Type infer(InputTypes /*none*/) const { return {DType::kI64, {length}}; }
};

// Each element's index along one axis of `shape`. The result has size 1 along the other axes.
inline Value iota(Graph& graph, const Dims& shape, int64_t axis) {
  return along_axis(emit(graph, Iota{shape[axis]}), axis, shape.rank());
}

}  // namespace markstep
