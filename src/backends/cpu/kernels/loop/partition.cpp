#include "backends/cpu/kernels/loop/partition.h"

#include <algorithm>
#include <numeric>

namespace markstep::kernels {
namespace {

// A block that sums down its columns pays once for each column, so it should be this tall.
constexpr int64_t kLeastSummedRows = 32;
constexpr int64_t kLeastBlockColumns = 256;
// Beyond the results themselves, a loop may have one partial total for this many elements.
constexpr int64_t kElementsPerPartial = 8;

int64_t row_count(const Sizes& shape) {
  return std::accumulate(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies<>());
}

// Cuts the rows as far as it may, in multiples of `unit`, and then the columns.
Blocks grid_of(const LoopSpec& spec, int64_t tasks, int64_t least_rows, int64_t unit) {
  const int64_t rows = row_count(spec.shape), columns = spec.shape.back();
  const int64_t most_row_blocks = std::clamp<int64_t>(rows / least_rows, 1, tasks);
  const int64_t row_blocks = Partitioner{spec.threads}.balanced(most_row_blocks);
  int64_t column_blocks = tasks / row_blocks;
  if (row_blocks * column_blocks < std::min<int64_t>(tasks, spec.threads)) ++column_blocks;
  return {even_edges(rows, row_blocks, unit),
          even_edges(columns, column_blocks, kLeastBlockColumns)};
}

// The least and the greatest offset of the rows from `first` to `last` inclusive, where rows are
// counted over the axes from `axis` on.
std::pair<int64_t, int64_t> row_offsets(const Sizes& shape, const Sizes& strides, size_t axis,
                                        int64_t rows, int64_t first, int64_t last) {
  if (axis + 1 == shape.size()) return {0, 0};
  const int64_t inner = rows / shape[axis], low = first / inner, high = last / inner;
  const auto within = [&](int64_t index, int64_t from, int64_t to) {
    const auto [least, most] = row_offsets(shape, strides, axis + 1, inner, from, to);
    return std::pair(index * strides[axis] + least, index * strides[axis] + most);
  };
  if (low == high) return within(low, first % inner, last % inner);
  if (first == 0 && last == rows - 1) return {0, within(high, 0, inner - 1).second};
  const auto head = within(low, first % inner, inner - 1), tail = within(high, 0, last % inner);
  std::pair all(std::min(head.first, tail.first), std::max(head.second, tail.second));
  if (high - low > 1) {
    all.first = std::min(all.first, (low + 1) * strides[axis]);
    all.second = std::max(all.second, within(high - 1, 0, inner - 1).second);
  }
  return all;
}

int64_t total_count(const LoopSpec& spec, const Sizes& strides) {
  return reach_of(spec.shape, strides, {0, row_count(spec.shape), 0, spec.shape.back()}).count;
}

// The strides of each reduction's result.
std::vector<Sizes> reduction_strides(const LoopSpec& spec) {
  std::vector<Sizes> all;
  for (const LoopSpec::Result& result : spec.results) {
    if (result.kind != LoopSpec::Result::Kind::kStore)
      all.push_back(spec.operands[result.operand].strides);
  }
  return all;
}

bool has_few_partials(const LoopSpec& spec) {
  const int64_t spare = row_count(spec.shape) * spec.shape.back() / kElementsPerPartial;
  return std::ranges::all_of(reduction_strides(spec), [&](const Sizes& strides) {
    int64_t partials = 0;
    for (int64_t block = 0; block < spec.blocks.count(); ++block)
      partials += reach_of(spec.shape, strides, area_of(spec.blocks, block)).count;
    return partials <= total_count(spec, strides) + spare;
  });
}

// Moves the row axes that a reduction sums inside those that it keeps. Returns how many rows then
// belong to the same totals.
int64_t gather_summed_rows(LoopSpec& spec, const Sizes& strides) {
  std::vector<size_t> order(spec.shape.size());
  std::iota(order.begin(), order.end(), 0);
  const auto summed = std::stable_partition(order.begin(), order.end() - 1,
                                            [&](size_t axis) { return strides[axis] != 0; });
  const auto reorder = [&](Sizes& sizes) {
    const Sizes old = sizes;
    std::ranges::transform(order, sizes.begin(), [&](size_t axis) { return old[axis]; });
  };
  reorder(spec.shape);
  for (LoopSpec::Array& operand : spec.operands) reorder(operand.strides);
  return row_count(Sizes(spec.shape.begin() + (summed - order.begin()), spec.shape.end()));
}

}  // namespace

LoopSpec partitioned(LoopSpec spec) {
  if (!spec.blocks.rows.empty()) return spec;
  const std::vector<Sizes> reductions = reduction_strides(spec);
  const bool sums_down_columns = std::ranges::any_of(reductions, [](const Sizes& strides) {
    return strides.end()[-2] == 0 && strides.back() != 0;
  });
  int64_t tasks =
      Partitioner{spec.threads}.tasks(Work::elements(row_count(spec.shape) * spec.shape.back()));
  spec.blocks = grid_of(spec, tasks, sums_down_columns ? kLeastSummedRows : 1, 1);
  if (tasks == 1 || has_few_partials(spec)) return spec;

  // Blocks of whole sums share no totals. Where another reduction disagrees, there must be fewer.
  const Sizes largest = std::ranges::max(
      reductions, {}, [&](const Sizes& strides) { return total_count(spec, strides); });
  const int64_t summed_rows = gather_summed_rows(spec, largest);
  for (; true; tasks /= 2) {
    spec.blocks = grid_of(spec, tasks, summed_rows, summed_rows);
    if (tasks == 1 || has_few_partials(spec)) return spec;
  }
}

Rectangle area_of(const Blocks& blocks, int64_t block) {
  const int64_t row = block / blocks.column_count(), column = block % blocks.column_count();
  return {blocks.rows[row], blocks.rows[row + 1], blocks.columns[column],
          blocks.columns[column + 1]};
}

Reach reach_of(const Sizes& shape, const Sizes& strides, const Rectangle& area) {
  const auto [least, most] =
      row_offsets(shape, strides, 0, row_count(shape), area.first_row, area.last_row - 1);
  const int64_t first = least + area.first_column * strides.back();
  return {first, most + (area.last_column - 1) * strides.back() + 1 - first};
}

}  // namespace markstep::kernels
