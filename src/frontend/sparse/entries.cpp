#include "frontend/sparse/entries.h"

#include "frontend/ops/checked_indices.h"
#include "ir/ops/gather.h"
#include "ir/ops/movement.h"
#include "ir/ops/scan.h"
#include "ir/ops/sort.h"

namespace markstep::frontend::sparse {
namespace {

// Each entry's position among the sparse axes, as if those were one.
Value positions_of(Value indices, const Dims& shape) {
  Value positions = narrow(indices, 0, 0, 1);
  for (int64_t axis = 1; axis < indices.shape()[0]; ++axis)
    positions = positions * static_cast<double>(shape[axis]) + narrow(indices, 0, axis, 1);
  return reshape(positions, {indices.shape()[1]});
}

// A tensor's shape with its sparse axes replaced by one of this length.
Dims with_one_sparse_axis(const Dims& shape, int64_t sparse_axes, int64_t length) {
  Dims merged{length};
  merged.append(shape.begin() + sparse_axes, shape.end());
  return merged;
}

Value as_table(const Tensor& dense, int64_t sparse_axes) {
  const int64_t height = product(std::span(dense.shape()).first(sparse_axes));
  return reshape(dense.value(), with_one_sparse_axis(dense.shape(), sparse_axes, height));
}

bool can_add(DType dtype) {
  return is_arithmetic(dtype) && dtype != DType::kC32 && !is_wide_unsigned(dtype);
}

}  // namespace

Outcome add_entries(Call& call, const Tensor& dense, const Indices& indices, const Tensor& values,
                    const Number& scale) {
  const DType dtype = dense.dtype(), wide = opmath_dtype(dtype);
  if (!can_add(dtype) || values.dtype() != dtype || !dense.is_writable() ||
      dense.may_overlap(values) ||
      !(scale.is_exactly(1) || (dtype != DType::kBool && scale.fits(dtype)))) {
    return kDecline;
  }
  Value terms = values.value();
  if (!scale.is_exactly(1)) terms = cast(cast(terms, wide) * call.scalar(scale, wide), dtype);
  const Value positions = positions_of(indices.value(), dense.shape());
  const Value sums =
      scatter_slices(as_table(dense, indices.shape()[0]), 0, positions, terms, Scatter::kAdd);
  return give(dense.write(reshape(sums, dense.shape())));
}

Outcome select_entries(Call& /*call*/, const Tensor& dense, const Indices& indices) {
  const Value positions = positions_of(indices.value(), dense.shape());
  return give(contiguous(gather_slices(as_table(dense, indices.shape()[0]), 0, positions)));
}

Outcome merge_entries(Call& /*call*/, const Indices& indices, const Tensor& values,
                      const Dims& shape) {
  if (!can_add(values.dtype())) return kDecline;
  const int64_t count = indices.shape()[1];
  const Value given = indices.value();
  const Values sorted = emit_all(Sort{0}, {positions_of(given, shape)});
  const Value positions = sorted[0], order = sorted[1], nowhere = constant_like(given, -1);
  const Value is_new = not_equal(positions, pad(positions, nowhere, {1}, {-1}));
  const Value counts = cumulative_sum(cast(is_new, DType::kI64), 0), slots = counts - 1;
  const Value merged_indices = scatter_slices(broadcast(nowhere, given.shape()), 1, slots,
                                              gather_slices(given, 1, order), Scatter::kSet);
  const Value terms = gather_slices(values.value(), 0, order);
  const Value sums =
      scatter(Scatter{{0}, Scatter::kAdd, true}, broadcast(constant_like(terms, 0), terms.shape()),
              {along_axis(slots, 0, terms.rank())}, terms);
  const Result total = contiguous(reshape(narrow(counts, 0, count - 1, 1), {}));
  return give(contiguous(merged_indices), contiguous(sums), total);
}

Outcome runs_of_entries(Call& /*call*/, const Tensor& starts, int64_t count) {
  return give(contiguous(run_numbers(cast(starts.value(), DType::kI64), count)));
}

Outcome multiply_entries(Call& call, const Tensor& rows, const Tensor& columns,
                         const Tensor& values, const Tensor& dense, int64_t height) {
  const DType dtype = dense.dtype();
  if (!is_floating(dtype) || values.dtype() != dtype || height == 0) return kDecline;
  const auto checked = [](const Tensor& indices, std::string_view noun, int64_t limit) {
    return checked_indices(
        indices, {.caller = "addmm", .noun = noun, .limit = limit, .error = ErrorKind::kRuntime});
  };
  const Values inputs{dense.value(), checked(rows, "row", height),
                      checked(columns, "column", dense.shape()[0]),
                      cast(values.value(), opmath_dtype(dtype))};
  return give(contiguous(cast(emit(call.graph(), SparseMatmul{height}, inputs), dtype)));
}

}  // namespace markstep::frontend::sparse
