// Ops that take a vector of indices: of whole slices along one dimension, or of the elements of the
// flattened tensor. Which exception eager raises for a bad index depends on the path that its
// kernel takes, so these choose theirs by the same conditions.
#include "frontend/lowering/lowering.h"
#include "frontend/ops/checked_indices.h"
#include "frontend/ops/movement_arguments.h"
#include "ir/ops/gather.h"

namespace markstep::frontend {
namespace {

// The axis of `self` along which `source` has one slice for each index, if all three agree.
std::optional<int64_t> axis_of_slices(const Tensor& self, int64_t dim, const Tensor& index,
                                      const Tensor& source) {
  const auto axis = axis_in_1d(dim, self);
  if (!axis || index.rank() > 1 || source.dtype() != self.dtype() ||
      !is_common_or_c32(self.dtype())) {
    return std::nullopt;
  }
  Dims shape = at_least_1d(self.shape());
  shape[*axis] = product(index.shape());
  return at_least_1d(source.shape()) == shape ? axis : std::nullopt;
}

Outcome lower_index_select(Call& /*call*/, const Tensor& self, int64_t dim, const Tensor& index) {
  const auto axis = axis_in_1d(dim, self);
  if (!axis || !is_index_dtype(index.dtype()) || index.rank() > 1 ||
      (self.rank() == 0 && product(index.shape()) != 1)) {
    return kDecline;
  }
  const Value x = at_least_1d(self.value());
  const ErrorKind error = *axis == 1 ? ErrorKind::kRuntime : ErrorKind::kIndex;
  const Value taken = gather_slices(
      x, *axis, checked_indices(index, within_dim("index_select", *axis, x.shape()[*axis], error)));
  return give(contiguous(self.rank() == 0 ? reshape(taken, {}) : taken));
}

Outcome lower_index_add(Call& call, const Tensor& self, int64_t dim, const AnyTensor& index,
                        const AnyTensor& source, const Number& alpha) {
  const auto axis = axis_of_slices(self, dim, index, source);
  if (!axis || !is_index_dtype(index.dtype()) || source.rank() != self.rank()) return kDecline;
  if (index.is_empty()) return give(contiguous(self.value()));
  const Value x = at_least_1d(self.value());
  Value updates = source.value();
  const bool scales = alpha.real != 1 || alpha.imaginary != 0;
  if (scales) {
    const Value factor = converted_scalar(call, alpha, self.dtype());
    if (!factor) return kDecline;
    updates = updates * factor;
  }
  // Here eager calls `scatter_add`.
  const bool as_scatter = !scales && index.dtype() == DType::kI64 && x.rank() > 1 &&
                          (*axis == 0 || *axis == x.rank() - 1) && x.dtype() != DType::kC32;
  const Value indices =
      checked_indices(index, within_dim("index_add", *axis, x.shape()[*axis],
                                        as_scatter ? ErrorKind::kRuntime : ErrorKind::kIndex));
  const Value sums = scatter({{*axis}, Scatter::kAdd, as_scatter && is_16_bit_float(x.dtype())}, x,
                             {along_axis(indices, *axis, x.rank())}, updates);
  return give(contiguous(reshape(sums, self.shape())));
}

Outcome lower_index_copy(Call& /*call*/, const Tensor& self, int64_t dim, const AnyTensor& index,
                         const AnyTensor& source) {
  const auto axis = axis_of_slices(self, dim, index, source);
  if (!axis || index.dtype() != DType::kI64) return kDecline;
  if (index.is_empty()) return give(contiguous(self.value()));
  const Value x = at_least_1d(self.value());
  const Value indices =
      checked_indices(index, within_dim("index_copy", *axis, x.shape()[*axis], ErrorKind::kIndex));
  return give(contiguous(
      reshape(scatter_slices(x, *axis, indices, source.value(), Scatter::kSet), self.shape())));
}

Outcome lower_index_fill_(Call& call, const Tensor& self, int64_t dim, const AnyTensor& index,
                          const TensorOrNumber& value) {
  const auto axis = axis_in_1d(dim, self);
  if (!axis || index.dtype() != DType::kI64 || index.rank() > 1 ||
      !is_common_or_c32(self.dtype()) || !self.is_writable() || self.shares_storage(index) ||
      (is_complex(value.dtype()) && !is_complex(self.dtype()))) {
    return kDecline;
  }
  const Value fill = converted_scalar(call, value, self.dtype()), x = at_least_1d(self.value());
  if (!fill) return kDecline;
  if (index.is_empty()) return give(self.write(self.value()));
  const Value indices =
      checked_indices(index, from_either_end("index_fill", *axis, x.shape()[*axis]));
  return give(
      self.write(reshape(scatter_slices(x, *axis, indices, fill, Scatter::kSet), self.shape())));
}

Value as_vector(const Tensor& tensor) { return reshape(tensor.value(), {product(tensor.shape())}); }

Value checked_flat(std::string_view caller, const Tensor& self, const Tensor& index) {
  return checked_indices(index, from_either_end(caller, -1, product(self.shape())));
}

Outcome lower_take(Call& /*call*/, const Tensor& self, const Indices& index) {
  if (!is_common_dtype(self.dtype())) return kDecline;
  return give(contiguous(
      reshape(gather(as_vector(self), 0, checked_flat("take", self, index)), index.shape())));
}

// This is the gradient of `take`. Without accumulation it is left to ATen, which refuses it when
// deterministic algorithms are asked for.
Outcome lower_put_(Call& /*call*/, const Tensor& self, const AnyTensor& index,
                   const AnyTensor& source, bool accumulates) {
  if (!accumulates || !is_common_dtype(self.dtype()) || source.dtype() != self.dtype() ||
      index.dtype() != DType::kI64 || product(source.shape()) != product(index.shape()) ||
      !self.is_writable() || self.shares_storage(source) || self.shares_storage(index)) {
    return kDecline;
  }
  if (index.is_empty()) return give(self.write(self.value()));
  const Value updated = scatter(as_vector(self), 0, checked_flat("put", self, index),
                                as_vector(source), Scatter::kAdd);
  return give(self.write(reshape(updated, self.shape())));
}

}  // namespace

const Family kIndexSlicesFamily([](Lowerings& ops) {
  ops.add("index_select", lower_index_select);
  ops.add("index_add", lower_index_add);
  ops.add("index_copy", lower_index_copy);
  ops.add("index_fill_.int_Scalar", lower_index_fill_);
  ops.add("index_fill_.int_Tensor", lower_index_fill_);
  ops.add("take", lower_take);
  ops.add("put_", lower_put_);
});

}  // namespace markstep::frontend
