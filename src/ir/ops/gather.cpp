#include "ir/ops/gather.h"

#include "ir/ops/elementwise.h"
#include "ir/ops/scan.h"
#include "ir/ops/views.h"

namespace markstep {

Dims selection_shape(const Dims& axes, InputTypes in) {
  Dims shape = in[0].shape;
  for (const int64_t axis : axes) {
    MS_INVARIANT(axis >= 0 && axis < shape.rank(), "{} has no axis {}", in[0], axis);
    shape[axis] = 1;
  }
  for (size_t input = 1; input <= axes.size(); ++input) {
    MS_INVARIANT(in[input].dtype == DType::kI64 && in[input].rank() == shape.rank() &&
                     broadcast_into(shape, in[input].shape),
                 "{} cannot index {} along {}", in[input], in[0], axes);
  }
  return shape;
}

Type Gather::infer(InputTypes in) const {
  MS_INVARIANT(!axes.empty() && in.size() == axes.size() + 1, "gather: {} inputs do not suit {}",
               in.size(), axes);
  return {in[0].dtype, selection_shape(axes, in)};
}

Type Scatter::infer(InputTypes in) const {
  MS_INVARIANT(!axes.empty() && in.size() == axes.size() + 2, "scatter: {} inputs do not suit {}",
               in.size(), axes);
  const Type &x = in[0], &updates = in[in.size() - 1];
  const Dims shape = selection_shape(axes, in);
  MS_INVARIANT(
      updates.dtype == x.dtype && updates.rank() == x.rank() && broadcasts_to(updates.shape, shape),
      "scatter: {} cannot update {} of {}", updates, shape, x);
  const bool compares = mode == kMin || mode == kMax;
  const bool is_ordered = !is_complex(x.dtype) && !is_wide_unsigned(x.dtype);
  MS_INVARIANT(mode == kSet || (is_arithmetic(x.dtype) && (is_ordered || !compares)),
               "scatter: {} has no {}", x.dtype, mode);
  return {x.dtype, x.shape};
}

std::string to_string(Scatter::Mode mode) {
  return std::array{"set", "add", "multiply", "min", "max"}[mode];
}

Type SparseMatmul::infer(InputTypes in) const {
  const Type &dense = in[0], &rows = in[1];
  const DType dtype = opmath_dtype(dense.dtype);
  MS_INVARIANT(is_floating(dtype) && dense.rank() == 2 && rows.rank() == 1 &&
                   in[2].shape == rows.shape &&
                   (in.size() == 3 || (in[3].shape[0] == rows.shape[0] && in[3].dtype == dtype &&
                                       dense.shape[1] % (in[3].numel() / rows.numel()) == 0)),
               "sparse_matmul: entries at {} and {} cannot multiply {}", rows, in[2], dense);
  return {dtype, {height, dense.shape[1]}};
}

Value SparseMatmul::decompose(const Values& in) const {
  const Value dense = in[0], columns = in[2];
  Value terms = cast(gather_slices(dense, 0, columns), opmath_dtype(dense.dtype()));
  if (in.size() == 4) {
    const int64_t entries = terms.shape()[0], heads = in[3].type().numel() / entries;
    const Value by_head = reshape(terms, {entries, heads, terms.shape()[1] / heads});
    terms = reshape(by_head * reshape(in[3], {entries, heads, 1}), terms.shape());
  }
  // The row of zeros that a bad column gives would be NaN after an infinite weight.
  const Value is_valid = both(columns >= 0, columns < static_cast<double>(dense.shape()[0]));
  return scatter_slices(broadcast(constant_like(terms, 0), {height, dense.shape()[1]}), 0,
                        where(is_valid, in[1], -1), terms, Scatter::kAdd);
}

Value gather(Value x, const Dims& axes, const Values& indices) {
  Values inputs{x};
  inputs.append(indices);
  return emit(x.graph(), Gather{axes}, inputs);
}

Value scatter(const Scatter& op, Value x, const Values& indices, Value updates) {
  Values inputs{x};
  inputs.append(indices);
  inputs.push_back(with_rank(updates, x.rank()));
  return emit(x.graph(), op, inputs);
}

Value gather_slices(Value x, int64_t axis, Value indices) {
  return gather(x, axis, along_axis(indices, axis, x.rank()));
}

Value scatter_slices(Value x, int64_t axis, Value indices, Value updates, Scatter::Mode mode) {
  return scatter(x, axis, along_axis(indices, axis, x.rank()), updates, mode);
}

Value histogram(Value indices, int64_t limit) {
  return scatter(broadcast(constant_like(indices, 0), {limit}), 0, indices,
                 constant_like(indices, 1), Scatter::kAdd);
}

Value run_numbers(Value starts, int64_t count) {
  return cumulative_sum(histogram(starts, count), 0) - 1;
}

}  // namespace markstep
