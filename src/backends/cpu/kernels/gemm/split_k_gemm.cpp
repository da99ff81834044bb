#include "backends/cpu/kernels/gemm/split_k_gemm.h"

#include "backends/cpu/kernels/gemm/partial_sums.h"
#include "backends/cpu/kernels/gemm/row_gemm.h"

namespace markstep::kernels {
namespace {

constexpr int64_t kChunkDepth = 256;
constexpr int64_t kMostRows = 192;
constexpr int64_t kPanelWidth = int64_t{kTileVectors} * kLanes;
constexpr int64_t kStripColumns = 256;
// Narrower blocks would spend too much of their time packing A again.
constexpr int64_t kLeastBlockColumns = 256;

}  // namespace

SplitKGemm::SplitKGemm(const Shape& shape, int threads) : shape_(shape) {
  const int64_t tasks = tasks_for(shape.batch * shape.rows * shape.columns * shape.depth,
                                  kLeastTaskMultiplies, threads);
  const int64_t most_parts = ceil_div(shape.depth, kChunkDepth);
  // A matmul with little depth cannot be split along it, so its result must give all the tasks,
  // however small that makes them.
  const int64_t least_blocks =
      ceil_div(std::min<int64_t>(tasks, 2 * threads), shape.batch * most_parts);
  const int64_t most_columns = std::max(shape.columns / kLeastBlockColumns,
                                        std::min(least_blocks, shape.columns / kPanelWidth));
  const int64_t row_blocks = std::max(ceil_div(shape.rows, kMostRows),
                                      ceil_div(least_blocks, std::max<int64_t>(most_columns, 1)));
  blocks_.rows = even_edges(shape.rows, row_blocks, kTileRows);
  const int64_t column_blocks =
      std::clamp<int64_t>(most_columns, 1, ceil_div(tasks, shape.batch * blocks_.row_count()));
  blocks_.columns = even_edges(shape.columns, column_blocks, kPanelWidth);
  const int64_t parts = std::clamp<int64_t>(tasks / (shape.batch * blocks_.count()), 1, most_parts);
  depth_edges_ = even_edges(shape.depth, parts);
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
  const int64_t chunk = even_part(last - first, kChunkDepth);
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
