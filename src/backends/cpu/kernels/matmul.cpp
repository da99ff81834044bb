#include "backends/cpu/kernels/matmul.h"

#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/gemm/row_gemm.h"
#include "backends/cpu/kernels/gemm/skinny_gemm.h"
#include "backends/cpu/kernels/gemm/split_k_gemm.h"

namespace markstep::kernels {
namespace {

StridedMatrix b_of(const MatmulSpec& spec, const float* b, int64_t batch) {
  return {b + batch * spec.b_strides[0], spec.b_strides[1], spec.b_strides[2]};
}

class RowMatmul final : public RowGemm {
 public:
  explicit RowMatmul(const MatmulSpec& spec)
      : RowGemm({.matrices = spec.batch,
                 .matrix_rows = spec.rows,
                 .row_unit = kTileRows,
                 .joins_matrices = false,
                 .depth = spec.depth,
                 .columns = spec.columns,
                 .a_height = spec.batch * spec.rows,
                 .a_width = spec.depth,
                 .each_matrix_has_own_b = spec.batch > 1 && spec.b_strides[0] != 0},
                spec.partitioner),
        spec_(spec),
        segment_{0, 0, spec.depth} {}

 private:
  BlockRows rows_between(int64_t first, int64_t last, Scratch& scratch) const override {
    const int64_t batch = first / spec_.rows, within = first % spec_.rows, count = last - first;
    auto *a_rows = scratch.take<int64_t>(count), *c_rows = scratch.take<int64_t>(count);
    for (int64_t row = 0; row < count; ++row) {
      a_rows[row] = batch * spec_.a_strides[0] + (within + row) * spec_.a_strides[1];
      c_rows[row] = (first + row) * spec_.columns;
    }
    auto* group = scratch.take<RowGroup>(1);
    *group = {a_rows, c_rows, count, {&segment_, 1}};
    return {{group, 1}, first, last};
  }

  void pack(const float* b, const Slice& slice, float* panel) const override {
    const int64_t width = round_up(slice.columns, kLanes);
    pack_rows(
        b_of(spec_, b, slice.result_row / spec_.rows).from(slice.first_row, slice.first_column),
        slice.last_row - slice.first_row, slice.columns, panel + slice.first_row * width, width);
  }

  MatmulSpec spec_;
  Segment segment_;
};

class DeepMatmul final : public SplitKGemm {
 public:
  explicit DeepMatmul(const MatmulSpec& spec)
      : SplitKGemm({spec.batch, spec.rows, spec.columns, spec.depth, spec.a_strides},
                   spec.partitioner),
        spec_(spec) {}

 private:
  void pack(const float* b, const Strip& strip, float* to, int64_t to_stride,
            Scratch& /*scratch*/) const override {
    pack_rows(b_of(spec_, b, strip.batch).from(strip.first_row, strip.first_column), strip.rows,
              strip.columns, to, to_stride);
  }

  MatmulSpec spec_;
};

}  // namespace

std::unique_ptr<Contraction> make_matmul(const MatmulSpec& spec) {
  if (auto skinny = make_skinny_gemm_if_faster(spec)) return skinny;
  if (spec.can_fuse()) return std::make_unique<RowMatmul>(spec);
  return std::make_unique<DeepMatmul>(spec);
}

void add_matmul(Kernels& table) { table.matmul = make_matmul; }

}  // namespace markstep::kernels
