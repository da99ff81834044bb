// Ops that take i64 indices. Only `CheckIndices` raises: the others skip an index that is out of
// range, so they are safe on any data.
#pragma once

#include "ir/graph.h"

namespace markstep {

// The indices themselves, once each is known to be in [0, limit) or to be `allowed`.
struct CheckIndices {
  static constexpr std::string_view kName = "check_indices";
  static constexpr Trait kTraits = kFallible;
  std::string_view caller;  // Static text, as is `noun`.
  std::string_view noun;
  int64_t limit, allowed;

  auto attrs() const { return std::tie(caller, noun, limit, allowed); }
  static Type infer(InputTypes in) {
    MS_INVARIANT(in[0].dtype == DType::kI64, "{} cannot be indices", in[0]);
    return {DType::kI64, in[0].shape};
  }
  void check(std::span<const int64_t> indices) const {
    for (const int64_t index : indices) {
      if ((index >= 0 && index < limit) || index == allowed) continue;
      fail(ErrorKind::kIndex, text("{}: {} {} is out of bounds: it must be from 0 to {}", caller,
                                   noun, index, limit - 1));
    }
  }
};

// 0, 1, 2 and so on.
struct Iota {
  static constexpr std::string_view kName = "iota";
  static constexpr Trait kTraits = kNoTraits;
  int64_t length;

  auto attrs() const { return std::tie(length); }
  Type infer(InputTypes /*none*/) const { return {DType::kI64, {length}}; }
};

// (x [N,C], columns [N]) -> [N], the given column of each row, or 0.
struct Pick {
  static constexpr std::string_view kName = "pick";
  static constexpr Trait kTraits = kNoTraits;

  static auto attrs() { return std::tuple(); }
  static Type infer(InputTypes in) {
    MS_INVARIANT(in[0].rank() == 2 && in[1].shape == Dims{in[0].shape[0]},
                 "pick: {} does not index the rows of {}", in[1], in[0]);
    return {DType::kF32, in[1].shape};
  }
};

// (values [N], columns [N]) -> [N,width], zero but for each row's value in its column.
struct PlaceInRows {
  static constexpr std::string_view kName = "place";
  static constexpr Trait kTraits = kNoTraits;
  int64_t width;

  auto attrs() const { return std::tie(width); }
  Type infer(InputTypes in) const {
    MS_INVARIANT(in[0].rank() == 1 && in[1].shape == in[0].shape, "place: {} does not index {}",
                 in[1], in[0]);
    return {DType::kF32, {in[0].shape[0], width}};
  }
};

// (table [R,W], rows [N]) -> [N,W].
struct TakeRows {
  static constexpr std::string_view kName = "take_rows";
  static constexpr Trait kTraits = kNoTraits;

  static auto attrs() { return std::tuple(); }
  static Type infer(InputTypes in) {
    MS_INVARIANT(in[0].rank() == 2 && in[1].rank() == 1, "take_rows: {} does not index {}", in[1],
                 in[0]);
    return {DType::kF32, {in[1].shape[0], in[0].shape[1]}};
  }
};

// (values [N,W], rows [N]) -> [height,W], each value added to its row, in order.
struct AddRows {
  static constexpr std::string_view kName = "add_rows";
  static constexpr Trait kTraits = kNoTraits;
  int64_t height;

  auto attrs() const { return std::tie(height); }
  Type infer(InputTypes in) const {
    MS_INVARIANT(in[0].rank() == 2 && in[1].shape == Dims{in[0].shape[0]},
                 "add_rows: {} does not index {}", in[1], in[0]);
    return {DType::kF32, {height, in[0].shape[1]}};
  }
};

}  // namespace markstep
