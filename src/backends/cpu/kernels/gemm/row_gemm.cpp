#include "backends/cpu/kernels/gemm/row_gemm.h"

#include "backends/cpu/kernels/gemm/pack.h"

namespace markstep::kernels {
namespace {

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

RowGemm::RowGemm(const RowGemmShape& shape, const Partitioner& partitioner) : shape_(shape) {
  RowBlocks chosen = choose_row_blocks(shape, partitioner);
  blocks_.rows = std::move(chosen.row_edges);
  chunk_depth_ = chosen.chunk_depth;
  packs_per_task_ = chosen.packs_per_task;
  const int64_t width = chosen.panel_width;
  for (int64_t group = 0; group < shape.groups; ++group) {
    for (int64_t column = 0; column < shape.columns; column += width) {
      const int64_t columns = std::min(width, shape.columns - column);
      panels_.push_back({group, column, columns, packed_size_});
      packed_size_ += shape.depth * round_up(columns, kLanes);
    }
  }
  first_panels_ = even_edges(std::ssize(panels_), chosen.column_blocks);
  for (const int64_t first : std::span(first_panels_).first(first_panels_.size() - 1)) {
    blocks_.columns.push_back(panels_[first].group * shape.columns + panels_[first].first_column);
  }
  blocks_.columns.push_back(shape.all_columns());
}

void RowGemm::run(const ContractionOperands& operands, ThreadPool& workers) const {
  const auto pack_slice = [&](int64_t result_row, const Panel& panel, int64_t first, int64_t last,
                              float* packed) {
    pack(operands.b, {result_row, panel.group, first, last, panel.first_column, panel.columns},
         packed + panel.offset);
  };
  const Scratch::Frame frame(workers.scratch());
  float* shared = nullptr;
  if (!packs_per_task_) {
    shared = workers.scratch().take<float>(packed_size_);
    for_each_panel_slice(workers, std::ssize(panels_), shape_.depth, panels_[0].columns,
                         [&](int64_t panel, int64_t first, int64_t last) {
                           pack_slice(0, panels_[panel], first, last, shared);
                         });
  }
  // With so few blocks of rows, the threads' own copies of them would be no smaller than all of A.
  const bool shares_prologue =
      operands.a.prologue && blocks_.column_count() > 1 && blocks_.row_count() <= workers.count();
  const Rows left = shares_prologue ? computed_once(operands.a, workers) : operands.a;
  workers.run(blocks_.count(), [&](int64_t block, Scratch& scratch) {
    const int64_t* row = &blocks_.rows[block / blocks_.column_count()];
    const int64_t* first = &first_panels_[block % blocks_.column_count()];
    const auto panels = std::span(panels_).subspan(first[0], first[1] - first[0]);
    float* packed = shared;
    if (packed == nullptr) {
      const int64_t end = first[1] < std::ssize(panels_) ? panels_[first[1]].offset : packed_size_;
      packed = scratch.take<float>(end - panels[0].offset) - panels[0].offset;
      for (const Panel& panel : panels) pack_slice(row[0], panel, 0, shape_.depth, packed);
    }
    const BlockRows rows = rows_between(row[0], row[1], scratch);
    const float* a = left.fetch(rows.first_read, rows.last_read, shape_.a_width, scratch);
    multiply(a, rows, panels, packed, operands.result, scratch);
    if (operands.epilogue) operands.epilogue(block, scratch);
  });
}

// Runs the prologue once for all tasks, where each would otherwise run it on the same rows.
Rows RowGemm::computed_once(const Rows& a, ThreadPool& workers) const {
  const int64_t width = shape_.a_width;
  auto* data = workers.scratch().take<float>(shape_.a_height * width);
  for_each_range(workers, shape_.a_height, width,
                 [&](int64_t first, int64_t last, Scratch& scratch) {
                   a.copy(first, last, width, data + first * width, scratch);
                 });
  return {data};
}

void RowGemm::run_part(const float* a, const float* b, float* result, const BlockRows& rows,
                       int64_t first_column, int64_t last_column, Scratch& scratch) const {
  const int64_t width = panel_width(last_column - first_column);
  const Scratch::Frame frame(scratch);
  auto* packed = scratch.take<float>(shape_.depth * width);
  for (int64_t column = first_column; column < last_column; column += width) {
    const Panel panel{0, column, std::min(width, last_column - column), 0};
    pack(b, {0, 0, 0, shape_.depth, column, panel.columns}, packed);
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
