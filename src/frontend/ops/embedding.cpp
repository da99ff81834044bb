#include <cmath>

#include "frontend/lowering/lowering.h"
#include "frontend/ops/checked_indices.h"
#include "frontend/ops/movement_arguments.h"
#include "ir/ops/gather.h"
#include "ir/ops/reductions.h"

namespace markstep::frontend {
namespace {

Value checked_rows(const Tensor& indices, int64_t height) {
  return checked_indices(indices, {"embedding", "index", height});
}

Outcome lower_embedding(Call& /*call*/, const Tensor& table, const Tensor& indices) {
  if (table.rank() != 2 || !is_index_dtype(indices.dtype())) return kDecline;
  Dims shape = indices.shape();
  shape.push_back(table.shape()[1]);
  return give(contiguous(
      reshape(gather_slices(table.value(), 0, checked_rows(indices, table.shape()[0])), shape)));
}

Outcome lower_embedding_backward(Call& call, const AnyTensor& gradient, const AnyTensor& indices,
                                 int64_t height, int64_t padding_row, bool scales_by_frequency) {
  const DType dtype = gradient.dtype();
  const int64_t count = product(indices.shape());
  if (height <= 0 || gradient.rank() == 0 || gradient.shape().back() == 0 ||
      product(gradient.shape()) != count * gradient.shape().back() ||
      !is_index_dtype(indices.dtype()) || !is_common_or_c32(dtype) ||
      (scales_by_frequency && !is_floating(real_dtype(dtype)))) {
    return kDecline;
  }
  const int64_t width = gradient.shape().back();
  const Value zeros = broadcast(constant(call.graph(), dtype, 0), {height, width});
  if (indices.is_empty()) return give(contiguous(zeros));
  Value rows = checked_rows(indices, height), terms = reshape(gradient.value(), {count, width});
  if (padding_row >= 0) rows = where(equal(rows, static_cast<double>(padding_row)), -1, rows);
  if (scales_by_frequency) {
    const Value counts = along_axis(occurrences(rows, height), 0, 2);
    terms = terms * cast(1 / cast(counts, real_dtype(opmath_dtype(dtype))), dtype);
  }
  return give(contiguous(scatter_slices(zeros, 0, rows, terms, Scatter::kAdd)));
}

Value row_norms(Value rows, double order) {
  if (std::isinf(order)) return amax(abs(rows), {1});
  if (order == 2) return sqrt(sum(square(rows), {1}));
  return pow(sum(pow(abs(rows), order), {1}), 1 / order);
}

// Scales each selected row down to the largest norm allowed.
Outcome lower_embedding_renorm_(Call& call, const Tensor& table, const Tensor& indices,
                                double max_norm, double order) {
  constexpr double kNormEpsilon = 1e-7;
  if (table.rank() != 2 || !is_floating(table.dtype()) || !is_index_dtype(indices.dtype()) ||
      !table.is_writable() || !(order > 0)) {
    return kDecline;
  }
  const DType dtype = table.dtype(), wide = opmath_dtype(dtype);
  const Value x = table.value(), limit = call.scalar(max_norm, wide);
  const Value chosen =
      checked_indices(indices, from_either_end("embedding_renorm_", 0, table.shape()[0]));
  const Value rows = cast(gather_slices(x, 0, chosen), wide);
  const Value norms = cast(cast(row_norms(rows, order), dtype), wide);
  const Value scaled = rows * where(norms > limit, limit / (norms + kNormEpsilon), 1);
  return give(table.write(scatter_slices(x, 0, chosen, cast(scaled, dtype), Scatter::kSet)));
}

}  // namespace

const Family kEmbeddingFamily([](Lowerings& ops) {
  ops.add("embedding", lower_embedding);
  ops.add("embedding_dense_backward", lower_embedding_backward);
  ops.add("embedding_renorm_", lower_embedding_renorm_);
});

}  // namespace markstep::frontend
