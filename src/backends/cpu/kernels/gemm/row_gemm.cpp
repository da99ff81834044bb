#include "backends/cpu/kernels/gemm/row_gemm.h"

namespace markstep::kernels {
namespace {

// The depth is split into chunks, so that a chunk of a panel stays in L1 while all the block's rows
// are multiplied by it.
constexpr int64_t kRowChunkDepth = 384;
// The block of the result stays in L2.
constexpr int64_t kMostBlockElements = int64_t{48} << 10;

// The parts of `segments` that lie in B's rows [first, last).
std::span<const Segment> clip(std::span<const Segment> segments, int64_t first, int64_t last,
                              Scratch& scratch) {
  auto* clipped = scratch.take<Segment>(std::ssize(segments));
  size_t count = 0;
  for (const Segment& segment : segments) {
    const int64_t from = std::max(segment.b_row, first);
    const int64_t to = std::min(segment.b_row + segment.length, last);
    if (from < to) clipped[count++] = {segment.a_offset + from - segment.b_row, from, to - from};
  }
  return {clipped, count};
}

}  // namespace

void RowGemm::plan(const Shape& shape, Sizes row_edges, int threads) {
  shape_ = shape;
  blocks_.rows = std::move(row_edges);
  shape_.packs_per_task |= blocks_.row_count() == 1;
  chunk_depth_ = even_part(shape.depth, kRowChunkDepth);

  const int64_t all_columns = shape.groups * shape.columns;
  const int64_t tasks =
      tasks_for(blocks_.rows.back() * all_columns * shape.depth, kLeastTaskMultiplies, threads);
  // A narrower panel is slower, but better than an idle thread.
  int64_t width = panel_width(shape.columns);
  while (width > kLanes && blocks_.row_count() * shape.groups * ceil_div(shape.columns, width) <
                               std::min<int64_t>(tasks, threads)) {
    width -= kLanes;
  }
  for (int64_t group = 0; group < shape.groups; ++group) {
    for (int64_t column = 0; column < shape.columns; column += width) {
      const int64_t columns = std::min(width, shape.columns - column);
      panels_.push_back({group, column, columns, packed_size_});
      packed_size_ += shape.depth * round_up(columns, kLanes);
    }
  }

  int64_t column_blocks = std::max(ceil_div(tasks, blocks_.row_count()),
                                   ceil_div(blocks_.rows[1] * all_columns, kMostBlockElements));
  if (shape_.packs_per_task) {
    column_blocks = std::max(column_blocks, ceil_div(packed_size_, kMostBlockElements));
  }
  first_panels_ = even_edges(std::ssize(panels_), column_blocks);
  for (const int64_t first : std::span(first_panels_).first(first_panels_.size() - 1)) {
    blocks_.columns.push_back(panels_[first].group * shape.columns + panels_[first].first_column);
  }
  blocks_.columns.push_back(all_columns);
}

void RowGemm::run(const ContractionOperands& operands, ThreadPool& workers) const {
  const auto pack_panels = [&](int64_t row_block, std::span<const Panel> panels, float* packed) {
    for (const Panel& panel : panels) {
      pack(operands.b, row_block, panel.group, panel.first_column, panel.columns,
           packed + panel.offset);
    }
  };
  const Scratch::Frame frame(workers.scratch());
  float* shared = nullptr;
  if (!shape_.packs_per_task) {
    shared = workers.scratch().take<float>(packed_size_);
    for_each_range(workers, std::ssize(panels_), packed_size_ / std::ssize(panels_),
                   [&](int64_t first, int64_t last) {
                     pack_panels(0, std::span(panels_).subspan(first, last - first), shared);
                   });
  }
  const Rows left = operands.a.prologue && blocks_.row_count() == 1 && blocks_.column_count() > 1
                        ? computed_once(operands.a, workers)
                        : operands.a;
  workers.run(blocks_.count(), [&](int64_t block, Scratch& scratch) {
    const int64_t row_block = block / blocks_.column_count();
    const int64_t* first = &first_panels_[block % blocks_.column_count()];
    const auto panels = std::span(panels_).subspan(first[0], first[1] - first[0]);
    float* packed = shared;
    if (packed == nullptr) {
      const int64_t end = first[1] < std::ssize(panels_) ? panels_[first[1]].offset : packed_size_;
      packed = scratch.take<float>(end - panels[0].offset) - panels[0].offset;
      pack_panels(row_block, panels, packed);
    }
    const BlockRows rows = rows_of(row_block, scratch);
    const float* a = left.fetch(rows.first_read, rows.last_read, shape_.a_width, scratch);
    multiply(a, rows, panels, packed, operands.result, scratch);
    if (operands.epilogue) operands.epilogue(block, scratch);
  });
}

// Runs the prologue once for all tasks, where each would otherwise run it on the same rows.
Rows RowGemm::computed_once(const Rows& a, ThreadPool& workers) const {
  const BlockRows rows = rows_of(0, workers.scratch());
  const int64_t count = rows.last_read - rows.first_read, width = shape_.a_width;
  if (count == 0) return a;
  auto* data = workers.scratch().take<float>(count * width);
  const Sizes parts =
      even_edges(count, tasks_for(count * width, kLeastTaskElements, workers.count()));
  workers.run(std::ssize(parts) - 1, [&](int64_t part, Scratch& scratch) {
    a.copy(rows.first_read + parts[part], rows.first_read + parts[part + 1], width,
           data + parts[part] * width, scratch);
  });
  return {data - rows.first_read * width};
}

void RowGemm::run_part(const float* a, const float* b, float* result, const BlockRows& rows,
                       int64_t first_column, int64_t last_column, Scratch& scratch) const {
  const int64_t width = panel_width(last_column - first_column);
  const Scratch::Frame frame(scratch);
  auto* packed = scratch.take<float>(shape_.depth * width);
  for (int64_t column = first_column; column < last_column; column += width) {
    const Panel panel{0, column, std::min(width, last_column - column), 0};
    pack(b, 0, 0, column, panel.columns, packed);
    multiply(a, rows, {&panel, 1}, packed, result, scratch);
  }
}

void RowGemm::multiply(const float* a, const BlockRows& rows, std::span<const Panel> panels,
                       const float* packed, float* result, Scratch& scratch) const {
  for (int64_t first = 0; first < shape_.depth; first += chunk_depth_) {
    const Scratch::Frame frame(scratch);
    auto* groups = scratch.take<RowGroup>(std::ssize(rows.groups));
    size_t count = 0;
    for (RowGroup group : rows.groups) {
      group.segments = clip(group.segments, first, first + chunk_depth_, scratch);
      // The first chunk writes every row, if only with zeros.
      if (first == 0 || !group.segments.empty()) groups[count++] = group;
    }
    for (const Panel& panel : panels) {
      const TileOutput target{result + panel.group * shape_.columns + panel.first_column,
                              panel.columns, first != 0};
      for (const RowGroup& group : std::span(groups, count)) {
        multiply_rows(a + panel.group * shape_.a_group_stride, group, packed + panel.offset,
                      target);
      }
    }
  }
}

}  // namespace markstep::kernels
