#include "backends/cpu/kernels/gemm/split_k_gemm.h"

#include "backends/cpu/kernels/gemm/partial_sums.h"
#include "backends/cpu/kernels/gemm/tile.h"

namespace markstep::kernels {
namespace {

constexpr int64_t kPanelWidth = int64_t{kTileVectors} * kLanes;
// A task packs this much of B at a time. On ResNet-50's and a decoder's layers, depths of 128 and
// 384 were within 2% of this one.
constexpr int64_t kChunkDepth = 256;
constexpr int64_t kStripColumns = 256;

struct SplitCut {
  int64_t row_blocks, column_blocks, parts;
};

}  // namespace

// Each block of rows packs B again, each block of columns packs A again, and each part of the depth
// has a result of its own to add up.
SplitKGemm::SplitKGemm(const Shape& shape, const Partitioner& partitioner)
    : shape_(shape), chunk_depth_(kChunkDepth) {
  const int64_t batch = shape.batch, rows = shape.rows, columns = shape.columns,
                depth = shape.depth;
  const int64_t a_floats = batch * rows * depth, b_floats = batch * depth * columns;
  const int64_t result_floats = batch * rows * columns;
  const Work work = Work::multiply_adds(a_floats) * round_up(columns, kLanes);
  const Work least_work = work + kPacking * (a_floats + b_floats);
  // A chunk of A's rows stays in L2.
  const int64_t packed_floats = std::min<int64_t>(
      partitioner.l2_floats() * 3 / 8, partitioner.scratch_floats(a_floats + b_floats) / 2);
  const int64_t tiles = ceil_div(rows, kTileRows), panels = ceil_div(columns, kPanelWidth);
  const int64_t fewest_row_blocks = std::min(tiles, ceil_div(rows * chunk_depth_, packed_floats));
  const int64_t most_parts = std::min(ceil_div(depth, kSliceRows),
                                      Partitioner::most_parts(result_floats, a_floats + b_floats));

  Quickest<SplitCut> quickest(partitioner, least_work);
  const auto consider = [&](const SplitCut& cut) {
    const Work total = work +
                       kPacking * (a_floats * cut.column_blocks + b_floats * cut.row_blocks) +
                       Work::elements((cut.parts - 1) * result_floats);
    const int64_t largest = largest_part(rows, cut.row_blocks, kTileRows) *
                            largest_part(columns, cut.column_blocks, kPanelWidth);
    const double share =
        static_cast<double>(largest) / static_cast<double>(result_floats * cut.parts);
    quickest.consider(
        cut, {batch * cut.row_blocks * cut.column_blocks * cut.parts, total, total * share});
  };
  const int64_t wanted = ceil_div(partitioner.tasks(least_work), batch);
  for (int64_t across = 1; true; across = std::min(panels, across + ceil_div(across, 3))) {
    partitioner.for_each_count(fewest_row_blocks, tiles, batch * across, least_work,
                               [&](int64_t down) { consider({down, across, 1}); });
    for (int64_t down = fewest_row_blocks; down <= tiles && down * across < wanted;
         down += ceil_div(down, 3)) {
      partitioner.for_each_count(1, most_parts, batch * down * across, least_work,
                                 [&](int64_t parts) { consider({down, across, parts}); });
    }
    if (across == panels || across * fewest_row_blocks >= wanted) break;
  }
  const SplitCut& cut = quickest.cut();
  blocks_ = {even_edges(rows, cut.row_blocks, kTileRows),
             even_edges(columns, cut.column_blocks, kPanelWidth)};
  depth_edges_ = even_edges(depth, cut.parts);
}

void SplitKGemm::run(const ContractionOperands& operands, ThreadPool& workers) const {
  const int64_t tasks_each = shape_.batch * blocks_.count();
  const Scratch::Frame frame(workers.scratch());
  const PartialSums sums(operands.result, shape_.batch * shape_.rows * shape_.columns,
                         std::ssize(depth_edges_) - 1, workers.scratch());
  workers.run(task_count(), [&](int64_t task, Scratch& scratch) {
    const int64_t part = task / tasks_each;
    run_task(operands.a.data, operands.b, sums.part(part), task % tasks_each, part, scratch);
  });
  sums.add_up(workers);
}

void SplitKGemm::run_task(const float* a, const float* b, float* result, int64_t task, int64_t part,
                          Scratch& scratch) const {
  const int64_t batch = task / blocks_.count(), block = task % blocks_.count();
  const int64_t* row = &blocks_.rows[block / blocks_.column_count()];
  const int64_t* column = &blocks_.columns[block % blocks_.column_count()];
  const int64_t rows = row[1] - row[0], first = depth_edges_[part], last = depth_edges_[part + 1];
  const int64_t chunk = even_part(last - first, chunk_depth_);
  const int64_t strip_columns = even_part(column[1] - column[0], kStripColumns, kPanelWidth);
  const int64_t tile_stride = odd_lines(chunk * kTileRows), b_stride = odd_lines(strip_columns);
  auto* tiles = scratch.take<float>(ceil_div(rows, kTileRows) * tile_stride);
  auto* strip = scratch.take<float>(chunk * b_stride + kLanes);

  const auto& [batch_stride, row_stride, depth_stride] = shape_.a_strides;
  const StridedMatrix whole_a{a + batch * batch_stride, row_stride, depth_stride};
  float* c = result + (batch * shape_.rows + row[0]) * shape_.columns;
  for (int64_t at = first; at < last; at += chunk) {
    const int64_t depth = std::min(chunk, last - at);
    pack_tiles(whole_a.from(row[0], at), rows, depth, tiles, tile_stride);
    for (int64_t left = column[0]; left < column[1]; left += strip_columns) {
      const int64_t width = std::min(strip_columns, column[1] - left);
      pack(b, {batch, at, depth, left, width}, strip, b_stride, scratch);
      for (int64_t panel = 0; panel < width; panel += kPanelWidth) {
        multiply_packed({tiles, tile_stride, rows, depth, strip + panel, b_stride},
                        {c + left + panel, std::min(kPanelWidth, width - panel), at != first},
                        shape_.columns);
      }
    }
  }
}

}  // namespace markstep::kernels
