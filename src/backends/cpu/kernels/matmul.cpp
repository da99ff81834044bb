#include "backends/cpu/kernels/matmul.h"

#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/gemm/row_gemm.h"
#include "backends/cpu/kernels/gemm/skinny_gemm.h"
#include "backends/cpu/kernels/gemm/split_k_gemm.h"

namespace markstep::kernels {
namespace {

constexpr int64_t kBlockRows = 96;
// When the weights do not fit in L2, packing them all for a few blocks of rows costs more than it
// saves. Up to this many rows then form one block. Threads split its columns, so that each packs
// only its own part of the weights.
constexpr int64_t kMostRowsOfOneBlock = 512, kLeastUncachedElements = int64_t{256} << 10;

StridedMatrix b_of(const MatmulSpec& spec, const float* b, int64_t batch) {
  return {b + batch * spec.b_strides[0], spec.b_strides[1], spec.b_strides[2]};
}

class RowMatmul final : public RowGemm {
 public:
  explicit RowMatmul(const MatmulSpec& spec) : spec_(spec), segment_{0, 0, spec.depth} {
    // Each matrix of a batch has its own B, which is packed once if the matrix is one block.
    const int64_t least = spec.batch > 1 ? 4 * kBlockRows : kBlockRows;
    const int64_t for_a_task = kLeastTaskMultiplies / (spec.columns * spec.depth);
    // A few columns cannot be split among many threads, so the rows are split instead.
    const int64_t for_all_threads = spec.batch * spec.rows *
                                    ceil_div(spec.columns, panel_width(spec.columns)) /
                                    (2 * spec.threads);
    const int64_t most = std::min(std::clamp(for_a_task, least, 16 * kBlockRows),
                                  std::max({for_all_threads, for_a_task, int64_t{kTileRows}}));
    const bool is_one_block = spec.rows <= kMostRowsOfOneBlock &&
                              spec.columns * spec.depth >= kLeastUncachedElements &&
                              spec.columns >= 4 * spec.threads * panel_width(spec.columns);
    block_rows_ = is_one_block ? spec.rows : even_part(spec.rows, most, kTileRows);
    blocks_each_ = ceil_div(spec.rows, block_rows_);
    Sizes row_edges;
    for (int64_t block = 0; block <= spec.batch * blocks_each_; ++block) {
      row_edges.push_back(block / blocks_each_ * spec.rows + block % blocks_each_ * block_rows_);
    }
    plan({.depth = spec.depth,
          .columns = spec.columns,
          .a_width = spec.depth,
          .packs_per_task = spec.batch > 1 && spec.b_strides[0] != 0},
         std::move(row_edges), spec.threads);
  }

 private:
  BlockRows rows_of(int64_t row_block, Scratch& scratch) const override {
    const int64_t batch = row_block / blocks_each_, first = row_block % blocks_each_ * block_rows_;
    const int64_t count = std::min(block_rows_, spec_.rows - first);
    const int64_t first_overall = batch * spec_.rows + first;
    auto *a_rows = scratch.take<int64_t>(count), *c_rows = scratch.take<int64_t>(count);
    for (int64_t row = 0; row < count; ++row) {
      a_rows[row] = batch * spec_.a_strides[0] + (first + row) * spec_.a_strides[1];
      c_rows[row] = (first_overall + row) * spec_.columns;
    }
    auto* group = scratch.take<RowGroup>(1);
    *group = {a_rows, c_rows, count, {&segment_, 1}};
    return {{group, 1}, first_overall, first_overall + count};
  }

  void pack(const float* b, int64_t row_block, int64_t /*group*/, int64_t first_column,
            int64_t columns, float* panel) const override {
    pack_rows(b_of(spec_, b, row_block / blocks_each_).from(0, first_column), spec_.depth, columns,
              panel, round_up(columns, kLanes));
  }

  MatmulSpec spec_;
  Segment segment_;
  int64_t block_rows_, blocks_each_;
};

class DeepMatmul final : public SplitKGemm {
 public:
  explicit DeepMatmul(const MatmulSpec& spec)
      : SplitKGemm({spec.batch, spec.rows, spec.columns, spec.depth, spec.a_strides}, spec.threads),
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
