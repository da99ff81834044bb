// `gather` and the `scatter` ops, whose index has an entry for each element that they move.
#include "ir/ops/gather.h"

#include <limits>

#include "frontend/lowering/lowering.h"
#include "frontend/ops/checked_indices.h"
#include "frontend/ops/movement_arguments.h"

namespace markstep::frontend {
namespace {

bool has_gather_kernel(DType dtype) { return is_arithmetic(dtype) && dtype != DType::kC32; }

// Whether `index` is no larger than `tensor` along each axis but `exempt`.
bool index_fits(const Tensor& index, const Tensor& tensor, int64_t exempt = -1) {
  const Dims own = at_least_1d(index.shape()), bounds = at_least_1d(tensor.shape());
  if (own.rank() != bounds.rank()) return false;
  for (int64_t axis = 0; axis < own.rank(); ++axis) {
    if (axis != exempt && own[axis] > bounds[axis]) return false;
  }
  return true;
}

Value leading_part(Value x, const Dims& shape) {
  return slice(x, Dims(x.rank(), 0), shape, Dims(x.rank(), 1));
}

Value checked_elements(std::string_view caller, Value x, int64_t axis, const Tensor& index) {
  return at_least_1d(
      checked_in_shape(index, within_dim(caller, axis, x.shape()[axis], ErrorKind::kRuntime)));
}

Outcome lower_gather(Call& /*call*/, const Tensor& self, int64_t dim, const Tensor& index) {
  const auto axis = axis_in_1d(dim, self);
  if (!axis || !has_gather_kernel(self.dtype()) || !is_index_dtype(index.dtype()) ||
      !index_fits(index, self, *axis)) {
    return kDecline;
  }
  const Value x = at_least_1d(self.value());
  const Dims shape = at_least_1d(index.shape());
  Dims reach = shape;
  reach[*axis] = x.shape()[*axis];
  const Value taken =
      gather(leading_part(x, reach), *axis, checked_elements("gather", x, *axis, index));
  return give(contiguous(reshape(broadcast(taken, shape), index.shape())));
}

// The elements of a tensor that a scatter's index selects.
class ScatterTarget {
 public:
  ScatterTarget(Value x, int64_t axis, const Tensor& index) : axes_{axis} {
    const Value checked = checked_elements("scatter", x, axis, index);
    const Dims shape = at_least_1d(index.shape());
    // Along its own axis, an expanded index selects the same element several times.
    Dims repeated = checked.shape();
    repeated[axis] = shape[axis];
    indices_.push_back(broadcast(checked, repeated));
    for (int64_t other = 0; other < x.rank(); ++other) {
      const bool is_partial = other != axis && shape[other] != x.shape()[other];
      const bool is_uniform = other != axis && !is_partial && repeated[other] == 1;
      count_shape_.push_back(is_uniform ? 1 : x.shape()[other]);
      if (!is_partial) continue;
      axes_.push_back(other);
      indices_.push_back(iota(x.graph(), shape, other));
    }
  }

  Value merge(Value x, Value updates, Scatter::Mode mode) const {
    const bool accumulates = mode == Scatter::kAdd || mode == Scatter::kMultiply;
    return scatter({axes_, mode, accumulates && is_16_bit_float(x.dtype())}, x, indices_, updates);
  }

  // Divides each sum by its number of terms, which eager counts in the sums' own dtype.
  Value mean_of(Value sums, bool includes_self) const {
    const Value start = broadcast(constant_like(sums, includes_self ? 1 : 0), count_shape_);
    const Value counts = merge(start, constant_like(sums, 1), Scatter::kAdd);
    const Value divisors = where(equal(counts, 0), 1, counts);
    return is_integer(sums.dtype()) ? floor_divide(sums, divisors) : sums / divisors;
  }

 private:
  Dims axes_, count_shape_;
  Values indices_;
};

Value scatter_identity(Value x, Scatter::Mode mode) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const bool is_bool = x.dtype() == DType::kBool;
  if (mode == Scatter::kAdd || (is_bool && mode == Scatter::kMax)) return constant_like(x, 0);
  if (mode == Scatter::kMultiply || is_bool) return constant_like(x, 1);
  return constant_like(x, mode == Scatter::kMin ? kInfinity : -kInfinity);
}

struct ScatterOptions {
  Scatter::Mode mode;
  bool includes_self = true, averages = false;
};

// `updates` is a scalar, or the whole of `src`.
Outcome scatter_elements(const Tensor& self, int64_t dim, const AnyTensor& index, Value updates,
                         const ScatterOptions& options) {
  const auto axis = axis_in_1d(dim, self);
  if (!axis || !has_gather_kernel(self.dtype()) || !is_index_dtype(index.dtype())) return kDecline;
  if (index.is_empty()) return give(contiguous(self.value()));
  if (!updates || !index_fits(index, self, *axis)) return kDecline;
  if (updates.rank() != 0) updates = leading_part(updates, at_least_1d(index.shape()));
  Value x = at_least_1d(self.value());
  const ScatterTarget target(x, *axis, index);
  if (!options.includes_self) x = target.merge(x, scatter_identity(x, options.mode), Scatter::kSet);
  x = target.merge(x, updates, options.mode);
  if (options.averages) x = target.mean_of(x, options.includes_self);
  return give(contiguous(reshape(x, self.shape())));
}

Outcome scatter_from(const Tensor& self, int64_t dim, const AnyTensor& index,
                     const AnyTensor& source, const ScatterOptions& options) {
  if (source.dtype() != self.dtype() || !(index.is_empty() || index_fits(index, source)))
    return kDecline;
  return scatter_elements(self, dim, index, index.is_empty() ? Value() : source.value(), options);
}

template <Scatter::Mode kMode>
Outcome lower_scatter(Call& /*call*/, const Tensor& self, int64_t dim, const AnyTensor& index,
                      const AnyTensor& source) {
  return scatter_from(self, dim, index, source, {kMode});
}

Outcome lower_scatter_value(Call& call, const Tensor& self, int64_t dim, const AnyTensor& index,
                            const Number& value) {
  return scatter_elements(self, dim, index, converted_scalar(call, value, self.dtype()),
                          {Scatter::kSet});
}

Outcome lower_scatter_value_reduce(Call& call, const Tensor& self, int64_t dim,
                                   const AnyTensor& index, const Number& value,
                                   std::string_view reduce) {
  if (reduce != "add" && reduce != "multiply") return kDecline;
  return scatter_elements(self, dim, index, converted_scalar(call, value, self.dtype()),
                          {reduce == "add" ? Scatter::kAdd : Scatter::kMultiply});
}

Outcome lower_scatter_reduce(Call& /*call*/, const Tensor& self, int64_t dim,
                             const AnyTensor& index, const AnyTensor& source,
                             std::string_view reduce, bool includes_self) {
  const DType dtype = self.dtype();
  ScatterOptions options{Scatter::kAdd, includes_self};
  if (reduce == "mean" && dtype != DType::kBool) {
    options.averages = true;
  } else if (reduce == "prod") {
    options.mode = Scatter::kMultiply;
  } else if ((reduce == "amax" || reduce == "max") && !is_complex(dtype)) {
    options.mode = Scatter::kMax;
  } else if ((reduce == "amin" || reduce == "min") && !is_complex(dtype)) {
    options.mode = Scatter::kMin;
  } else if (reduce != "sum") {
    return kDecline;
  }
  return is_common_dtype(dtype) ? scatter_from(self, dim, index, source, options) : kDecline;
}

}  // namespace

const Family kGatherFamily([](Lowerings& ops) {
  ops.add("gather", lower_gather);
  ops.add("scatter.src", lower_scatter<Scatter::kSet>);
  ops.add("scatter.value", lower_scatter_value);
  ops.add("scatter.value_reduce", lower_scatter_value_reduce);
  ops.add("scatter_add", lower_scatter<Scatter::kAdd>);
  ops.add("scatter_reduce.two", lower_scatter_reduce);
});

}  // namespace markstep::frontend
