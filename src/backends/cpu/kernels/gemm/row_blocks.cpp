// A block reads its rows of A and its columns of B, so large square blocks read the least. The
// cache limits their size, and the threads need enough of them.
#include "backends/cpu/kernels/gemm/row_blocks.h"

#include "backends/cpu/kernels/gemm/pack.h"
#include "backends/cpu/kernels/gemm/tile.h"

namespace markstep::kernels {
namespace {

// Where B stays in L2, taller blocks save no reading. Blocks of this many rows repay setting up a
// task and its epilogue. A block of an image also reads the lines around it, and is twice as tall.
constexpr int64_t kShortBlockRows = 96;
constexpr int64_t kMostBlockRows = 1536;

struct RowCut {
  // The matrices are joined into some blocks of rows, or else each is cut into some.
  int64_t joined_blocks, blocks_each;
  int64_t panel_width, column_blocks;
};

class RowSearch {
 public:
  RowSearch(const RowGemmShape& shape, const Partitioner& partitioner)
      : shape_(shape),
        partitioner_(partitioner),
        work_(Work::multiply_adds(shape.rows() * shape.depth) * shape.all_columns()),
        b_floats_(shape.depth * shape.all_columns()),
        cached_floats_(
            std::min(partitioner.l2_floats(),
                     partitioner.scratch_floats(shape.a_height * shape.a_width + b_floats_ +
                                                shape.rows() * shape.all_columns()))),
        // A chunk of a panel that is one cache line wide stays in L1.
        // AVX-512's panels are wider, and come from L2.
        // For those, half or twice this depth measured within 2% of it.
        chunk_depth_(even_part(shape.depth, partitioner.l1_floats() * 3 / 4 / kLineFloats)),
        block_floats_(partitioner.l2_floats() * 3 / 8),
        quickest_(partitioner, work_) {}

  RowBlocks choose() {
    const int64_t full = panel_width(shape_.columns);
    try_panels_of(full);
    // A narrower panel is slower, but better than an idle thread.
    for (int64_t width = full / 2 / kLanes * kLanes;
         width >= kLanes && quickest_.estimate().tasks < 2 * partitioner_.busy_threads(work_) - 1;
         width = width / 2 / kLanes * kLanes) {
      if (width < shape_.columns) try_panels_of(width);
    }
    const RowCut& cut = quickest_.cut();
    return {row_edges(cut), cut.panel_width, cut.column_blocks, chunk_depth_, packs_per_task(cut)};
  }

 private:
  bool stays_in_l2(int64_t floats) const { return floats <= partitioner_.l2_floats() / 2; }

  int64_t row_blocks(const RowCut& cut) const { return cut.joined_blocks * cut.blocks_each; }
  bool packs_per_task(const RowCut& cut) const {
    return shape_.each_matrix_has_own_b || row_blocks(cut) == 1;
  }

  int64_t panel_count(int64_t width) const {
    return shape_.groups * ceil_div(shape_.columns, width);
  }

  int64_t block_columns(int64_t width, int64_t column_blocks) const {
    return std::min(ceil_div(panel_count(width), column_blocks) * std::min(width, shape_.columns),
                    shape_.all_columns());
  }

  // The tallest block that is of use, whatever its width.
  int64_t useful_rows() const {
    const int64_t short_rows = kShortBlockRows * (shape_.joins_matrices ? 2 : 1);
    int64_t rows = static_cast<int64_t>(Partitioner::kLeastTask.amount) / b_floats_;
    if (shape_.each_matrix_has_own_b || !stays_in_l2(b_floats_)) {
      // A chunk of A stays in L2, and a prologue's whole rows must fit in scratch memory.
      rows = std::min<int64_t>(
          partitioner_.l2_floats() * 9 / 32 / std::min(shape_.a_width, chunk_depth_),
          2 * cached_floats_ / shape_.a_width);
    }
    return std::clamp(rows, short_rows, kMostBlockRows);
  }

  void try_panels_of(int64_t width) {
    const int64_t panels = panel_count(width), useful = useful_rows();
    const auto fewest_blocks = [&](int64_t rows) {
      return std::min(panels, ceil_div(rows * shape_.all_columns(), block_floats_));
    };
    const int64_t fewest = fewest_blocks(std::min(shape_.rows(), kShortBlockRows));
    const int64_t most = std::max(fewest_blocks(useful), partitioner_.tasks(work_));
    for (int64_t blocks = fewest; true; blocks = std::min(panels, blocks + ceil_div(blocks, 3))) {
      const int64_t fitting = block_floats_ / block_columns(width, blocks);
      try_rows({0, 0, width, blocks}, std::min(useful, std::max(fitting, kShortBlockRows * 3 / 4)));
      if (blocks >= std::min(panels, most)) break;
    }

    // With one block of rows, no packed copy of all B goes through memory.
    if (shape_.matrices > 1 && !shape_.joins_matrices) return;
    const bool is_too_tall = shape_.rows() > std::max(useful, shape_.row_unit) &&
                             (stays_in_l2(b_floats_) || shape_.rows() * width > block_floats_);
    if (is_too_tall) return;
    partitioner_.for_each_count(fewest_blocks(shape_.rows()), panels, 1, work_,
                                [&](int64_t blocks) { consider({1, 1, width, blocks}); });
  }

  void try_rows(RowCut cut, int64_t most_rows) {
    const auto with_rows = [&](int64_t joined_blocks, int64_t blocks_each) {
      cut.joined_blocks = joined_blocks;
      cut.blocks_each = blocks_each;
      if (row_blocks(cut) > 1) consider(cut);
    };
    const int64_t matrices = shape_.matrices, units = ceil_div(shape_.matrix_rows, shape_.row_unit);
    if (shape_.joins_matrices && shape_.matrix_rows <= most_rows + most_rows / 2) {
      partitioner_.for_each_count(
          ceil_div(matrices, std::max<int64_t>(most_rows / shape_.matrix_rows, 1)), matrices,
          cut.column_blocks, work_, [&](int64_t blocks) { with_rows(blocks, 1); });
    }
    partitioner_.for_each_count(std::min(units, ceil_div(shape_.matrix_rows, most_rows)), units,
                                matrices * cut.column_blocks, work_,
                                [&](int64_t blocks) { with_rows(matrices, blocks); });
  }

  void consider(const RowCut& cut) {
    const int64_t tasks = row_blocks(cut) * cut.column_blocks;
    const int64_t rows = ceil_div(shape_.matrices, cut.joined_blocks) *
                         largest_part(shape_.matrix_rows, cut.blocks_each, shape_.row_unit);
    const int64_t threads = partitioner_.threads, a_floats = shape_.a_height * shape_.a_width;
    // A thread reads an operand that stays in its L2 only once.
    Work of_a = kPacking * cut.column_blocks, of_b = kPacking * row_blocks(cut);
    if (row_blocks(cut) == 1 && stays_in_l2(a_floats)) {
      of_a = kStreaming * std::min(cut.column_blocks, threads);
    } else if (!packs_per_task(cut)) {
      of_b = kPacking + kStreaming * (stays_in_l2(b_floats_) ? std::min(row_blocks(cut), threads)
                                                             : row_blocks(cut) + 2);
    }
    const Work total =
        work_ * narrow_panel_cost(cut.panel_width) + of_a * a_floats + of_b * b_floats_;
    const double share =
        static_cast<double>(rows * block_columns(cut.panel_width, cut.column_blocks)) /
        static_cast<double>(shape_.rows() * shape_.all_columns());
    quickest_.consider(cut, {tasks, total, total * share});
  }

  Sizes row_edges(const RowCut& cut) const {
    if (cut.blocks_each == 1)
      return even_edges(shape_.rows(), cut.joined_blocks, shape_.matrix_rows);
    const Sizes within = even_edges(shape_.matrix_rows, cut.blocks_each, shape_.row_unit);
    Sizes all{0};
    for (int64_t first = 0; first < shape_.rows(); first += shape_.matrix_rows) {
      for (const int64_t edge : std::span(within).subspan(1)) all.push_back(first + edge);
    }
    return all;
  }

  const RowGemmShape& shape_;
  const Partitioner& partitioner_;
  Work work_;
  int64_t b_floats_, cached_floats_, chunk_depth_, block_floats_;
  Quickest<RowCut> quickest_;
};

}  // namespace

RowBlocks choose_row_blocks(const RowGemmShape& shape, const Partitioner& partitioner) {
  // The search counts words, which are what takes time and room.
  RowGemmShape in_words = shape;
  in_words.depth = shape.precision.words(shape.depth);
  in_words.a_width = shape.precision.words(shape.a_width);
  RowBlocks chosen = RowSearch(in_words, partitioner).choose();
  chosen.chunk_depth *= shape.precision.elements_per_word();
  return chosen;
}

}  // namespace markstep::kernels
