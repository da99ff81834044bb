#include "ir/composites/distances.h"

#include <cmath>

#include "ir/ops/gather.h"
#include "ir/ops/indexing.h"
#include "ir/ops/reductions.h"

namespace markstep {
namespace {

// Inserts an axis of size 1 before the last `trailing` axes.
Value with_unit_axis(Value x, int64_t trailing) {
  Dims shape = x.shape();
  shape.insert(shape.end() - trailing, 1);
  return reshape(x, shape);
}

// [...,N,M,D]
Value row_differences(Value a, Value b) {
  const DType dtype = opmath_dtype(a.dtype());
  const Value rows = with_unit_axis(cast(a, dtype), 1);
  return rows - with_unit_axis(cast(b, dtype), 2);
}

Value distances_of(Value differences, double p) {
  const Dims last{differences.rank() - 1};
  if (p == 2) return sqrt(sum(square(differences), last));
  const Value lengths = abs(differences);
  if (p == 0) return sum(at_most(ceil(lengths), 1), last);
  if (p == 1) return sum(lengths, last);
  return std::isinf(p) ? amax(lengths, last) : pow(sum(pow(lengths, p), last), 1 / p);
}

// The derivative of a distance by each of its differences. It is 0 where there is none.
Value distance_derivatives(Value differences, Value distances, double p) {
  if (p == 2) return where(equal(distances, 0), 0, differences / distances);
  const DType dtype = differences.dtype();
  const Value signs = cast(differences > 0, dtype) - cast(differences < 0, dtype);
  if (p == 1) return signs;
  const Value lengths = abs(differences);
  if (std::isinf(p)) return where(equal(lengths, distances), signs, 0);
  return where(either(equal(lengths, 0), equal(distances, 0)), 0,
               signs * pow(lengths / distances, p - 1));
}

// For each element of an [N,N] matrix, flattened, the index of its pair of rows in `Pdist`'s
// result. It is -1 on the diagonal, and also below it unless `is_symmetric`.
Value pair_indices(Graph& graph, int64_t rows, bool is_symmetric) {
  const Value row = iota(graph, {rows, rows}, 0), column = iota(graph, {rows, rows}, 1);
  const Value i = minimum(row, column), j = maximum(row, column);
  const Value index = i * static_cast<double>(rows) - i * (i + 1) / 2 + j - i - 1;
  return reshape(where(is_symmetric ? i < j : row < column, index, -1), {rows * rows});
}

}  // namespace

Value Cdist::decompose(const Values& in) const {
  const Value distances = distances_of(row_differences(in[0], in[1]), p);
  return reshape(distances, Dims(distances.shape().begin(), distances.shape().end() - 1));
}

Value CdistGrad::decompose(const Values& in) const {
  const Dims shape = in[1].shape();
  if (p == 0) return broadcast(constant_like(in[1], 0), shape);
  const Value differences = row_differences(in[1], in[2]);
  const Value derivatives = distance_derivatives(differences, with_unit_axis(in[3], 0), p);
  return reshape(sum(derivatives * with_unit_axis(in[0], 0), {differences.rank() - 2}), shape);
}

Value Pdist::decompose(const Values& in) const {
  const Value x = in[0];
  const int64_t rows = x.shape()[0];
  const Value all = reshape(emit(Cdist{p}, {x, x}), {rows * rows});
  return scatter(broadcast(constant_like(x, 0), {pair_count(rows)}), 0,
                 pair_indices(x.graph(), rows, false), all);
}

Value PdistGrad::decompose(const Values& in) const {
  const Value x = in[1];
  const int64_t rows = x.shape()[0];
  const Value indices = pair_indices(x.graph(), rows, true);
  const auto as_matrix = [&](Value pairs) {
    return reshape(gather(pairs, 0, indices), {rows, rows});
  };
  return emit(CdistGrad{p}, {as_matrix(in[0]), x, x, as_matrix(in[2])});
}

}  // namespace markstep
