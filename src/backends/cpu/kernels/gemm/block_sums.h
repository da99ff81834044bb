// Where a task of `RowGemm` adds up its block of the result.
//
// That is the result itself, if it is float32. Otherwise it is scratch memory, from which the rows
// are rounded into the result. AMX needs that too, since it writes evenly spaced rows.
#pragma once

#include "backends/cpu/kernels/gemm/matrix_tiles.h"
#include "backends/cpu/kernels/gemm/panels.h"

namespace markstep::kernels {

class BlockSums {
 public:
  BlockSums(const Precision& precision, float* result, std::span<const RowGroup> groups,
            int64_t first_column, int64_t last_column, Scratch& scratch)
      : result_(result, precision.result_dtype),
        in_result_(groups),
        groups_(groups),
        origin_(result),
        first_column_(first_column),
        columns_(last_column - first_column) {
    if (precision.result_dtype == DType::kF32 && precision.multiply_tiles == nullptr) return;
    int64_t rows = 0;
    for (const RowGroup& group : groups) rows += group.count;
    stride_ = odd_lines(columns_);
    origin_ = scratch.take<float>((rows + kMatrixTileSide) * stride_) - first_column;
    const int64_t* offsets = spaced_rows(rows, stride_, scratch);
    auto* own = scratch.take<RowGroup>(std::ssize(groups));
    for (size_t at = 0; at < groups.size(); offsets += groups[at++].count)
      own[at] = {groups[at].a_rows, offsets, groups[at].count, groups[at].segments};
    groups_ = {own, groups.size()};
  }

  // The same groups of rows. Their `c_rows` count from the origin, which is in column 0.
  std::span<const RowGroup> groups() const { return groups_; }
  float* origin() const { return origin_; }
  int64_t stride() const { return stride_; }

  // The bias may be null.
  void write_result(Elements bias) const {
    for (size_t at = 0; at < groups_.size() && stride_ != 0; ++at) {
      for (int64_t row = 0; row < groups_[at].count; ++row) {
        convert(origin_ + groups_[at].c_rows[row] + first_column_, columns_,
                result_ + (in_result_[at].c_rows[row] + first_column_), bias + first_column_);
      }
    }
  }

 private:
  Elements result_;
  std::span<const RowGroup> in_result_, groups_;
  float* origin_;
  int64_t first_column_, columns_;
  int64_t stride_ = 0;  // Of the scratch memory, if it has any.
};

}  // namespace markstep::kernels
