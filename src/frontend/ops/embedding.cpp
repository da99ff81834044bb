#include "frontend/lowering/lowering.h"
#include "frontend/ops/checked_indices.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/indexing.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

Value checked_rows(const Indices& indices, int64_t height) {
  return checked_indices(indices, {"embedding", "index", height, 0});
}

Outcome embedding(Call& /*call*/, const Floats& table, const Indices& indices) {
  if (table.rank() != 2) return kDecline;
  Dims shape = indices.shape();
  shape.push_back(table.shape()[1]);
  return give(contiguous(
      reshape(emit(TakeRows{}, {table.value(), checked_rows(indices, table.shape()[0])}), shape)));
}

Outcome embedding_backward(Call& /*call*/, const Floats& gradient, const Indices& indices,
                           int64_t height, int64_t padding_row, bool scales_by_frequency) {
  const int64_t count = product(indices.shape());
  if (scales_by_frequency || height <= 0 || gradient.rank() == 0 ||
      product(gradient.shape()) != count * gradient.shape().back()) {
    return kDecline;
  }
  Value rows = checked_rows(indices, height);
  if (padding_row >= 0) rows = where(equal(rows, static_cast<double>(padding_row)), -1, rows);
  return give(contiguous(
      emit(AddRows{height}, {reshape(gradient.value(), {count, gradient.shape().back()}), rows})));
}

// Eager's error for a bad index depends on the axis, so only indices that are known to be good are
// ours.
std::optional<int64_t> indexed_axis(const Floats& self, int64_t dim, const Indices& indices) {
  const auto axis = axis_of(dim, self.rank());
  const std::span<const int64_t> known = indices.known_integers();
  if (!axis || indices.rank() != 1 || known.empty() || std::ranges::min(known) < 0 ||
      std::ranges::max(known) >= self.shape()[*axis])
    return std::nullopt;
  return axis;
}

// Applies an op on the rows of a matrix to the slices of `x` along an axis.
Value on_slices(Op op, Value x, int64_t axis, Value indices) {
  Dims order = identity_order(x.rank());
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  Dims shape = reordered(x.shape(), order);
  const Value rows = emit(
      std::move(op), {reshape(permute(x, order), {shape[0], product(shape) / shape[0]}), indices});
  shape[0] = rows.shape()[0];
  return permute(reshape(rows, shape), inverse_order(order));
}

Outcome index_select(Call& /*call*/, const Floats& self, int64_t dim, const Indices& indices) {
  const auto axis = indexed_axis(self, dim, indices);
  return axis ? give(contiguous(on_slices(TakeRows{}, self.value(), *axis, indices.value())))
              : kDecline;
}

Outcome index_add_(Call& /*call*/, const Floats& self, int64_t dim, const Indices& indices,
                   const Floats& source, const Number& alpha) {
  const auto axis = indexed_axis(self, dim, indices);
  Dims shape = self.shape();
  if (axis) shape[*axis] = indices.shape()[0];
  // Our way passes over all of `self`, which a few rows would not repay.
  constexpr int64_t kMostRowsForOne = 16;
  if (!axis || source.shape() != shape || !alpha.is_exactly(1) || !self.is_contiguous() ||
      self.shares_storage(source) || self.shape()[*axis] > kMostRowsForOne * shape[*axis])
    return kDecline;
  return give(self.write(self.value() + on_slices(AddRows{self.shape()[*axis]}, source.value(),
                                                  *axis, indices.value())));
}

}  // namespace

const Family kEmbeddingFamily([](Lowerings& ops) {
  ops.add("index_select", index_select);
  ops.add("index_add_", index_add_);
  ops.add("embedding", embedding);
  ops.add("embedding_dense_backward", embedding_backward);
});

}  // namespace markstep::frontend
