// Sorting, searching, running totals and histograms.
#include <cmath>

#include "frontend/lowering/lowering.h"
#include "frontend/ops/checked_indices.h"
#include "frontend/ops/movement_arguments.h"
#include "ir/ops/gather.h"
#include "ir/ops/reductions.h"
#include "ir/ops/scan.h"
#include "ir/ops/sort.h"

namespace markstep::frontend {
namespace {

Outcome lower_sort(Call& /*call*/, const Tensor& self, std::optional<bool> stable, int64_t dim,
                   bool descending) {
  const auto axis = axis_in_1d(dim, self);
  if (!axis || !is_arithmetic(self.dtype()) || is_complex(self.dtype())) return kDecline;
  const Values sorted =
      emit_all(Sort{*axis, descending, stable.value_or(false)}, {at_least_1d(self.value())});
  const Dims strides = self.preserved_strides();
  return give(Result{reshape(sorted[0], self.shape()), strides},
              Result{reshape(sorted[1], self.shape()), strides});
}

Outcome lower_topk(Call& /*call*/, const Tensor& self, int64_t k, int64_t dim, bool largest,
                   bool sorted) {
  const auto axis = axis_in_1d(dim, self);
  if (!axis || !is_real_number(self.dtype()) || k <= 0 || k > at_least_1d(self.shape())[*axis])
    return kDecline;
  const Values top = emit_all(TopK{*axis, k, largest, sorted}, {at_least_1d(self.value())});
  const Dims shape = self.rank() == 0 ? Dims() : top[0].shape();
  return give(contiguous(reshape(top[0], shape)), contiguous(reshape(top[1], shape)));
}

template <Function kFunction>
Outcome lower_scan(Call& /*call*/, const Tensor& self, int64_t dim, std::optional<DType> wanted) {
  const DType own = self.dtype();
  const DType dtype = wanted.value_or(is_integer(own) || own == DType::kBool ? DType::kI64 : own);
  const auto axis = axis_in_1d(dim, self);
  if (!axis || !is_arithmetic(own) || !Scan::takes(dtype) ||
      (is_complex(own) && !is_complex(dtype)))
    return kDecline;
  const Value x = cast(self.value(), dtype);
  return give(contiguous(self.rank() == 0 ? x : emit(Scan{*axis, kFunction}, {x})));
}

Outcome search_sequences(const Tensor& sequences, const Tensor& values, bool gives_int32,
                         bool after_equals, const std::optional<Indices>& order) {
  const Dims &shape = sequences.shape(), &own = values.shape();
  if (shape.empty() || !is_real_number(sequences.dtype()) || values.dtype() != sequences.dtype() ||
      (order && order->shape() != shape) ||
      (shape.rank() > 1 &&
       (own.rank() != shape.rank() || !std::equal(shape.begin(), shape.end() - 1, own.begin())))) {
    return kDecline;
  }
  const int64_t length = shape.back(), rows = product(shape) / length;
  Value sorted = reshape(sequences.value(), {rows, length});
  if (order) {
    const Value indices = checked_indices(*order, {.caller = "searchsorted",
                                                   .noun = "sorter index",
                                                   .limit = length,
                                                   .error = ErrorKind::kRuntime});
    sorted = gather(sorted, 1, reshape(indices, sorted.shape()));
  }
  const Value found = emit(SearchSorted{after_equals},
                           {sorted, reshape(values.value(), {rows, product(own) / rows})});
  return give(contiguous(reshape(gives_int32 ? cast(found, DType::kI32) : found, own)));
}

Outcome lower_searchsorted(Call& /*call*/, const Tensor& sequences, const Tensor& values,
                           bool gives_int32, bool right, std::optional<std::string_view> side,
                           const std::optional<Indices>& order) {
  if (side && side != "right" && (side != "left" || right)) return kDecline;
  return search_sequences(sequences, values, gives_int32, right || side == "right", order);
}

Outcome lower_bucketize(Call& /*call*/, const Tensor& values, const Tensor& boundaries,
                        bool gives_int32, bool right) {
  if (boundaries.rank() != 1) return kDecline;
  return search_sequences(boundaries, values, gives_int32, right, std::nullopt);
}

// The range of a histogram that is given none: that of the data, widened if it is a single value.
std::pair<Value, Value> range_of_data(Value x) {
  Value least = amin(x, {0}), most = amax(x, {0});
  if (is_floating(x.dtype())) {
    const Value is_infinite = not_equal((least - least) + (most - most), 0);
    least = least + cast(check_none(is_infinite, "torch.histc: the input's range is not finite"),
                         x.dtype());
  }
  const Value margin = cast(equal(least, most), x.dtype());
  return {least - margin, most + margin};
}

// Eager's CPU kernel takes only floats. Integers are counted as its CUDA kernel counts them, in
// exact arithmetic, because libraries pass integers to any device but the CPU.
Outcome lower_histc(Call& call, const AnyTensor& self, int64_t bins, const Number& low,
                    const Number& high) {
  const DType dtype = self.dtype(), wide = is_integer(dtype) ? DType::kI64 : dtype;
  if (!is_real_number(dtype) || bins <= 0 || !std::isfinite(low.real) ||
      !std::isfinite(high.real) || low.real > high.real) {
    return kDecline;
  }
  Value least = converted_scalar(call, low, wide), most = converted_scalar(call, high, wide);
  if (!least || !most) return kDecline;
  if (self.is_empty()) return give(contiguous(broadcast(constant(call.graph(), dtype, 0), {bins})));
  const Value x = cast(reshape(self.value(), {product(self.shape())}), wide);
  if (is_integer(dtype) ? std::trunc(low.real) == std::trunc(high.real) : low.real == high.real)
    std::tie(least, most) = range_of_data(x);
  const auto count = static_cast<double>(bins);
  const Value is_inside = both(x >= least, x <= most);
  const Value place = cast(where(is_inside, (x - least) * count / (most - least), 0), DType::kI64);
  // The last bin includes its upper edge.
  const Value chosen = where(is_inside, clamp(place, 0, count - 1), -1);
  return give(contiguous(cast(histogram(chosen, bins), dtype)));
}

}  // namespace

const Family kSortingFamily([](Lowerings& ops) {
  ops.add("sort.stable", lower_sort);
  ops.add("topk", lower_topk);
  ops.add("cumsum", lower_scan<Function::kAdd>);
  ops.add("cumprod", lower_scan<Function::kMul>);
  ops.add("searchsorted.Tensor", lower_searchsorted);
  ops.add("bucketize.Tensor", lower_bucketize);
  ops.add("histc", lower_histc);
});

}  // namespace markstep::frontend
