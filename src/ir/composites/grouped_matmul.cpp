#include "ir/composites/grouped_matmul.h"

#include "ir/ops/gather.h"
#include "ir/ops/indexing.h"
#include "ir/ops/matmul.h"
#include "ir/ops/movement.h"
#include "ir/ops/reductions.h"
#include "ir/ops/scan.h"

namespace markstep {
namespace {

// Raises each end to the largest one so far, and keeps it within the axis.
Value rising_ends(Value given, int64_t length) {
  const Dims pairs(2, given.shape()[0]);
  const Value is_so_far = iota(given.graph(), pairs, 1) <= iota(given.graph(), pairs, 0);
  const Value ends = clamp(cast(given, DType::kI64), 0, static_cast<double>(length));
  return reshape(amax(where(is_so_far, ends, 0), {1}), {pairs[0]});
}

// Cuts the groups into tiles of one size, so that a batched matmul of a fixed shape can do the
// work. A tile is as large as the average group, and each group leaves at most one tile partly
// empty. So twice as many tiles as groups always suffice, and at most half of the work is wasted.
struct GroupTiles {
  GroupTiles(Value given_ends, int64_t length) {
    Graph& graph = given_ends.graph();
    const int64_t group_count = given_ends.shape()[0];
    count = 2 * group_count;
    size = ceil_div(length, group_count);
    const auto each = static_cast<double>(size);
    const Value ends = rising_ends(given_ends, length);
    const Value starts = pad(ends, constant_like(ends, 0), {1}, {-1});
    const Value tile_counts = (ends - starts + (each - 1)) / each;
    const Value tile_ends = cumulative_sum(tile_counts, 0);

    const Value tile = iota(graph, {count, size}, 0);
    groups = reshape(sum(cast(tile_ends <= tile, DType::kI64), {1}), {count});
    const auto of_group = [&](Value table) { return along_axis(gather(table, 0, groups), 0, 2); };
    const Value index = of_group(starts) + (tile - of_group(tile_ends - tile_counts)) * each +
                        iota(graph, {count, size}, 1);
    indices = reshape(where(index < of_group(ends), index, -1), {count * size});
  }

  // The rows of a matrix, as [count, size, columns]. Those beyond a group's end are zero.
  Value rows_of(Value matrix) const {
    return reshape(gather_slices(matrix, 0, indices), {count, size, matrix.shape()[1]});
  }

  int64_t count, size;
  // Each tile's group, and each of its elements' index along the axis. Both are out of range where
  // they are not used.
  Value groups, indices;
};

}  // namespace

Type GroupedMatmul::infer(InputTypes in) {
  const Dims &a = in[0].shape, &b = in[1].shape;
  MS_INVARIANT(
      accepts(a, b, in[2].shape) && in[0].dtype == in[1].dtype && in[2].dtype == DType::kI32,
      "grouped_matmul: cannot multiply {} by {} in the groups {}", in[0], in[1], in[2]);
  return {in[0].dtype, groups_rows(b) ? Dims{a[0], b[2]} : Dims{in[2].shape[0], a[0], b[1]}};
}

Value GroupedMatmul::decompose(const Values& in) {
  const Value a = in[0], b = in[1], ends = in[2];
  const int64_t rows = a.shape()[0], columns = b.shape().back();
  const Value zero = constant_like(a, 0);
  if (groups_rows(b.shape())) {
    const GroupTiles tiles(ends, rows);
    const Value results = matmul(tiles.rows_of(a), gather_slices(b, 0, tiles.groups));
    return scatter_slices(broadcast(zero, {rows, columns}), 0, tiles.indices,
                          reshape(results, {tiles.count * tiles.size, columns}), Scatter::kSet);
  }
  const GroupTiles tiles(ends, b.shape()[0]);
  const Value parts = matmul(transpose(tiles.rows_of(transpose(a))), tiles.rows_of(b));
  return scatter(Scatter{{0}, Scatter::kAdd, true},
                 broadcast(zero, {ends.shape()[0], rows, columns}),
                 {along_axis(tiles.groups, 0, 3)}, parts);
}

}  // namespace markstep
