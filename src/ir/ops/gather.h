// Reading and writing elements at i64 indices, in any dtype.
//
// Both ops generalise NumPy's `take_along_axis` to several axes. All inputs have the same rank.
// There is one input of indices for each of `axes`. The indices broadcast against each other, and
// against the other axes of x. That gives the shape of the selection, whose element p is
//
//   x[q], where q[axes[k]] = indices[k][p], and q[a] = p[a] along every other axis a.
//
// An index that is out of range selects nothing, so these ops are safe on any data. To raise for
// such an index, put a `CheckIndices` before them.
#pragma once

#include "ir/ops/sources.h"

namespace markstep {

// (x, indices...) -> the selection. It is zero where an index is out of range.
struct Gather {
  static constexpr std::string_view kName = "gather";
  static constexpr Trait kTraits = kNoTraits;
  Dims axes;

  auto attrs() const { return std::tie(axes); }
  Type infer(InputTypes in) const;
};

// (x, indices..., updates) -> x, with each update merged into its selected element. The updates
// broadcast to the selection. They take effect in row-major order, so the last duplicate wins.
struct Scatter {
  static constexpr std::string_view kName = "scatter";
  static constexpr Trait kTraits = kNoTraits;
  // A minimum or a maximum is NaN if either operand is. Booleans add as `or`.
  enum Mode : uint8_t { kSet, kAdd, kMultiply, kMin, kMax };
  Dims axes;
  Mode mode = kSet;
  // Whether 16-bit floats accumulate in float32. Otherwise each update rounds.
  bool rounds_once = false;

  auto attrs() const { return std::tie(axes, mode, rounds_once); }
  Type infer(InputTypes in) const;
};

std::string to_string(Scatter::Mode mode);

// A sparse matrix of `height` rows times a dense one, which is what an embedding bag and its
// gradient are. (dense [K,W], rows [N], columns [N], weights [N] if any) -> [height,W], where
//
//   result[rows[i]] += weights[i] * dense[columns[i]], for each i in order.
//
// The result and the weights have the `opmath_dtype` of `dense`. An entry whose row or column is
// out of range is skipped. The weights may also be [N,H], with one for each of H equal parts of a
// row, as attention's heads have.
struct SparseMatmul {
  static constexpr std::string_view kName = "sparse_matmul";
  static constexpr Trait kTraits = kNoTraits;
  int64_t height;

  auto attrs() const { return std::tie(height); }
  Type infer(InputTypes in) const;
  Value decompose(const Values& in) const;
};

// The shape of the selection, given the inputs of a gather or a scatter.
Dims selection_shape(const Dims& axes, InputTypes in);

Value gather(Value x, const Dims& axes, const Values& indices);
Value scatter(const Scatter& op, Value x, const Values& indices, Value updates);

// The indices of these two have the rank of x.
inline Value gather(Value x, int64_t axis, Value indices) {
  return gather(x, Dims{axis}, Values{indices});
}
inline Value scatter(Value x, int64_t axis, Value indices, Value updates,
                     Scatter::Mode mode = Scatter::kSet) {
  return scatter(Scatter{{axis}, mode}, x, Values{indices}, updates);
}

// Whole slices along an axis, by a vector of indices, as `index_select` and `index_add` take them.
Value gather_slices(Value x, int64_t axis, Value indices);
Value scatter_slices(Value x, int64_t axis, Value indices, Value updates, Scatter::Mode mode);

// Given a vector of indices, how often each of [0, limit) occurs in it, as i64.
Value histogram(Value indices, int64_t limit);
// Given where each run of positions starts, the last run that starts at or before each of `count`.
Value run_numbers(Value starts, int64_t count);
// The histogram's counts, for each element of `indices`.
inline Value occurrences(Value indices, int64_t limit) {
  return gather(histogram(indices, limit), 0, indices);
}

}  // namespace markstep
