// Sums, products, extremes and their indices, any and all.
#include "ir/ops/reductions.h"

#include "frontend/lowering/lowering.h"
#include "frontend/ops/reduced_axes.h"

namespace markstep::frontend {
namespace {

bool eager_can_add(DType dtype) {
  return is_arithmetic(dtype) && !is_wide_unsigned(dtype) && dtype != DType::kC32;
}
bool eager_can_order(DType dtype) { return eager_can_add(dtype) && !is_complex(dtype); }

// Integers and booleans are added and multiplied as int64, unless another dtype is asked for.
std::optional<DType> total_dtype(const Tensor& self, std::optional<DType> asked) {
  const bool is_whole = is_integer(self.dtype()) || self.dtype() == DType::kBool;
  const DType dtype = asked.value_or(is_whole ? DType::kI64 : self.dtype());
  return is_arithmetic(self.dtype()) && eager_can_add(dtype) ? std::optional(dtype) : std::nullopt;
}

// Float32 counts exactly up to 2^24, and back ends add it faster than int64.
Value count_true(Value mask, const Dims& axes) {
  const DType dtype = count_along(mask, axes) <= 0x1p24 ? DType::kF32 : DType::kI64;
  return cast(sum(cast(mask, dtype), axes), DType::kI64);
}

Value sum_as(DType dtype, Value x, const Dims& axes) {
  if (dtype == DType::kBool) return amax(cast(x, dtype), axes);
  if (x.dtype() == DType::kBool && dtype == DType::kI64) return count_true(x, axes);
  return sum(cast(x, dtype), axes);
}

Outcome lower_sum(Call& /*call*/, const Tensor& self, const std::optional<Dims>& dims,
                  bool keeps_axes, std::optional<DType> asked) {
  const auto over = ReducedAxes::of(self, dims, keeps_axes);
  const auto dtype = total_dtype(self, asked);
  if (!over || !dtype) return kDecline;
  return give(over->result(sum_as(*dtype, self.value(), over->axes)));
}

// Complex numbers are accepted, as on CUDA, although eager's CPU kernel refuses them.
Outcome lower_nansum(Call& call, const Tensor& self, const std::optional<Dims>& dims,
                     bool keeps_axes, std::optional<DType> asked) {
  if (!is_floating(real_dtype(self.dtype()))) return lower_sum(call, self, dims, keeps_axes, asked);
  const auto over = ReducedAxes::of(self, dims, keeps_axes);
  const DType dtype = asked.value_or(self.dtype());
  if (!over || !is_floating(real_dtype(dtype)) || !is_arithmetic(dtype)) return kDecline;
  const Value x = self.value();
  const Value terms = cast(where(is_nan(x), 0, x), dtype);
  return give(over->result(sum_as(opmath_dtype(dtype), terms, over->axes), dtype));
}

Outcome lower_mean(Call& /*call*/, const Tensor& self, const std::optional<Dims>& dims,
                   bool keeps_axes, std::optional<DType> asked) {
  const auto over = ReducedAxes::of(self, dims, keeps_axes);
  const auto dtype = total_dtype(self, asked);
  if (!over || !dtype || !(is_floating(*dtype) || is_complex(*dtype))) return kDecline;
  return give(over->result(mean(cast(self.value(), opmath_dtype(*dtype)), over->axes), *dtype));
}

Outcome lower_prod(Call& /*call*/, const Tensor& self, int64_t dim, bool keeps_axes,
                   std::optional<DType> asked) {
  const auto over = ReducedAxes::of(self, Dims{dim}, keeps_axes);
  const auto dtype = total_dtype(self, asked);
  if (!over || !dtype) return kDecline;
  return give(
      over->result((*dtype == DType::kBool ? amin : prod)(cast(self.value(), *dtype), over->axes)));
}

Value as_one_row(const Tensor& self) { return reshape(self.value(), {product(self.shape())}); }

Outcome lower_prod_of_all(Call& /*call*/, const Tensor& self, std::optional<DType> asked) {
  const auto dtype = total_dtype(self, asked);
  if (!dtype) return kDecline;
  const Value factors = cast(as_one_row(self), *dtype);
  return give(contiguous(reshape((*dtype == DType::kBool ? amin : prod)(factors, {0}), {})));
}

template <bool kIsMax>
Outcome lower_extreme(Call& /*call*/, const Tensor& self, const Dims& dims, bool keeps_axes) {
  const auto over = ReducedAxes::of(self, dims, keeps_axes);
  if (!over || !eager_can_order(self.dtype())) return kDecline;
  return give(over->result((kIsMax ? amax : amin)(self.value(), over->axes)));
}

template <bool kIsMax>
Outcome lower_extreme_of_all(Call& call, const Tensor& self) {
  return lower_extreme<kIsMax>(call, self, {}, false);
}

Outcome lower_aminmax(Call& /*call*/, const Tensor& self, std::optional<int64_t> dim,
                      bool keeps_axes) {
  const auto over = ReducedAxes::of(self, as_dims(dim), keeps_axes);
  if (!over || !eager_can_order(self.dtype())) return kDecline;
  const Value x = self.value();
  const Result least = over->result(amin(x, over->axes));
  return give(least, over->result(amax(x, over->axes)));
}

// Gives the extreme and its index. Without a dim, the index counts through all elements.
template <bool kIsMax>
Outcome lower_extreme_with_index(Call& /*call*/, const Tensor& self, std::optional<int64_t> dim,
                                 bool keeps_axes) {
  const auto over = ReducedAxes::of(self, as_dims(dim), keeps_axes);
  if (!over || !eager_can_order(self.dtype())) return kDecline;
  const Value extreme = over->axes.size() == 1
                            ? emit(ArgReduce{kIsMax, over->axes[0]}, {self.value()})
                            : emit(ArgReduce{kIsMax, 0}, {as_one_row(self)});
  const Result values = over->result(extreme);
  return give(values, over->result(extreme.next()));
}

template <bool kIsMax>
Outcome lower_index_of_extreme(Call& call, const Tensor& self, std::optional<int64_t> dim,
                               bool keeps_axes) {
  if (self.dtype() == DType::kBool) return kDecline;
  const Outcome both = lower_extreme_with_index<kIsMax>(call, self, dim, keeps_axes);
  return both ? give(both->back()) : kDecline;
}

template <bool kIsAny>
Outcome lower_any_or_all(Call& /*call*/, const Tensor& self, const std::optional<Dims>& dims,
                         bool keeps_axes) {
  // Unlike other reductions, these reduce no axis for an empty list.
  const auto over = dims && dims->empty() ? ReducedAxes{{}, self.shape()}
                                          : ReducedAxes::of(self, dims, keeps_axes);
  if (!over || !is_arithmetic(self.dtype())) return kDecline;
  const Value flags = (kIsAny ? amax : amin)(cast(self.value(), DType::kBool), over->axes);
  return give(over->result(flags, self.dtype() == DType::kU8 ? DType::kU8 : DType::kBool));
}

template <bool kIsAny>
void add_any_or_all(Lowerings& ops, const std::string& name) {
  ops.add(name + ".dims", lower_any_or_all<kIsAny>);
  ops.add(
      name + ".dim", +[](Call& call, const Tensor& self, int64_t dim, bool keeps_axes) {
        return lower_any_or_all<kIsAny>(call, self, Dims{dim}, keeps_axes);
      });
  ops.add(
      name, +[](Call& call, const Tensor& self) {
        return lower_any_or_all<kIsAny>(call, self, std::nullopt, false);
      });
}

template <bool kIsMax>
void add_extremes(Lowerings& ops, const std::string& name) {
  ops.add(name, lower_extreme_of_all<kIsMax>);
  ops.add(name + ".dim", lower_extreme_with_index<kIsMax>);
  ops.add("a" + name, lower_extreme<kIsMax>);
  ops.add("arg" + name, lower_index_of_extreme<kIsMax>);
}

Outcome lower_count_nonzero(Call& /*call*/, const Tensor& self, const Dims& dims) {
  const auto over = ReducedAxes::of(self, dims, false);
  if (!over || !is_arithmetic(self.dtype()) || is_wide_unsigned(self.dtype())) return kDecline;
  return give(over->result(count_true(cast(self.value(), DType::kBool), over->axes)));
}

}  // namespace

const Family kReductionsFamily([](Lowerings& ops) {
  ops.add("sum.dim_IntList", lower_sum);
  ops.add("nansum", lower_nansum);
  ops.add("mean.dim", lower_mean);
  ops.add("prod.dim_int", lower_prod);
  ops.add("prod", lower_prod_of_all);
  add_extremes<true>(ops, "max");
  add_extremes<false>(ops, "min");
  ops.add("aminmax", lower_aminmax);
  add_any_or_all<true>(ops, "any");
  add_any_or_all<false>(ops, "all");
  ops.add("count_nonzero.dim_IntList", lower_count_nonzero);
});

}  // namespace markstep::frontend
