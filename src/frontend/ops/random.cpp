// Draws from continuous distributions, and Bernoulli's. PyTorch's factories, such as `rand` and
// `randn`, make an empty tensor and fill it with one of these.
#include "ir/ops/random.h"

#include <c10/util/BFloat16-math.h>

#include <cmath>
#include <numbers>

#include "frontend/lowering/lowering.h"
#include "ir/ops/indexing.h"
#include "ir/ops/reductions.h"

namespace markstep::frontend {
namespace {

// Writes `draw(dtype)`, which computes in that dtype. A complex tensor gets two draws.
template <class Draw>
Outcome fill_with(const Tensor& self, Draw draw) {
  if (!self.is_writable()) return kDecline;
  const DType part = real_dtype(self.dtype());
  const Value first = cast(draw(opmath_dtype(part)), part);
  if (!is_complex(self.dtype())) return give(self.write(first));
  return give(self.write(make_complex(first, cast(draw(opmath_dtype(part)), part))));
}

// The largest number of the dtype that is less than what `limit` rounds to.
double number_below(double limit, DType dtype) {
  const auto step_down = []<class T>(T rounded) {
    return static_cast<double>(std::nextafter(rounded, -std::numeric_limits<T>::infinity()));
  };
  if (dtype == DType::kF64) return step_down(limit);
  const auto narrow_limit = static_cast<float>(limit);
  if (dtype == DType::kF32) return step_down(narrow_limit);
  return dtype == DType::kF16 ? step_down(c10::Half(narrow_limit))
                              : step_down(c10::BFloat16(narrow_limit));
}

Outcome lower_uniform_(Call& call, const Tensor& self, double from, double to,
                       Randomness randomness) {
  const DType part = real_dtype(self.dtype());
  const auto fits = [&](double real) {
    return std::isfinite(real) && Number{DType::kF32, real}.fits(part);
  };
  if (!is_floating(part) || !fits(from) || !fits(to) || !fits(to - from) || from > to)
    return kDecline;
  // Rounding would otherwise reach `to`: in bfloat16, for one draw in 512.
  const double largest = std::max(number_below(to, part), from);
  return fill_with(self, [&](DType dtype) {
    const Value unit = random_uniform(call.key(randomness), dtype, self.shape());
    const Value width = call.scalar(to - from, dtype), least = call.scalar(from, dtype);
    const Value drawn = mul_add(unit, width, least);
    return at_most(drawn, call.scalar(largest, dtype));
  });
}

Value draw_normal(Call& call, Randomness randomness, DType dtype, const Dims& shape, double mean,
                  double deviation) {
  const Value standard = random_normal(call.key(randomness), dtype, shape);
  const Value scale = call.scalar(deviation, dtype);
  return mul_add(standard, scale, call.scalar(mean, dtype));
}

Outcome lower_normal_(Call& call, const Tensor& self, double mean, double deviation,
                      Randomness randomness) {
  if (!is_floating(real_dtype(self.dtype())) || !(deviation >= 0)) return kDecline;
  // The two parts of a complex number share its variance.
  if (is_complex(self.dtype())) deviation /= std::numbers::sqrt2;
  return fill_with(self, [&](DType dtype) {
    return draw_normal(call, randomness, dtype, self.shape(), mean, deviation);
  });
}

// A key that is ready only once `is_valid` has been found true everywhere.
Value checked_key(Call& call, Randomness randomness, Value is_valid, std::string_view message) {
  const Value any_invalid = amax(logical_not(is_valid), identity_order(is_valid.rank()));
  const Value zero = check_none(reshape(any_invalid, {}), message);
  return call.key(randomness) + zero;
}

Outcome lower_normal(Call& call, const TensorOrNumber& mean, const TensorOrNumber& deviation,
                     Randomness randomness) {
  const DType result = (mean.tensor ? mean : deviation).dtype(), dtype = opmath_dtype(result);
  Dims shape;
  const auto suits = [&](const TensorOrNumber& each) {
    return each.tensor ? each.dtype() == result && broadcast_into(shape, each.tensor->shape())
                       : !each.number.tensor_dtype;
  };
  if (!is_floating(result) || !suits(mean) || !suits(deviation) ||
      (!deviation.tensor && !(deviation.number.real >= 0))) {
    return kDecline;
  }
  const auto value_of = [&](const TensorOrNumber& each) {
    return each.tensor ? cast(each.tensor->value(), dtype) : call.scalar(each.number, dtype);
  };
  const Value shift = value_of(mean), scale = value_of(deviation);
  const Value key = deviation.tensor ? checked_key(call, randomness, scale >= 0,
                                                   "normal expects all elements of std >= 0.0")
                                     : call.key(randomness);
  return give(contiguous(cast(mul_add(random_normal(key, dtype, shape), scale, shift), result)));
}

Outcome lower_log_normal_(Call& call, const Tensor& self, double mean, double deviation,
                          Randomness randomness) {
  if (!is_floating(self.dtype()) || !(deviation > 0)) return kDecline;
  return fill_with(self, [&](DType dtype) {
    return exp(draw_normal(call, randomness, dtype, self.shape(), mean, deviation));
  });
}

Outcome lower_exponential_(Call& call, const Tensor& self, double rate, Randomness randomness) {
  if (!is_floating(self.dtype()) || !(rate > 0)) return kDecline;
  return fill_with(self, [&](DType dtype) {
    // Scripts divide by these and `gumbel_softmax` takes their logarithm, so the small ones must be
    // precise, and none may round to zero.
    Value standard = -log1p(-random_open_uniform(call.key(randomness), dtype, self.shape()));
    if (self.dtype() == DType::kF16) standard = at_least(standard, 0x1p-24);
    return standard / call.scalar(rate, dtype);
  });
}

Outcome lower_cauchy_(Call& call, const Tensor& self, double median, double scale,
                      Randomness randomness) {
  if (!is_floating(self.dtype()) || !(scale > 0)) return kDecline;
  return fill_with(self, [&](DType dtype) {
    const Value unit = random_open_uniform(call.key(randomness), dtype, self.shape());
    const Value standard = tan((unit - 0.5) * std::numbers::pi), width = call.scalar(scale, dtype);
    return mul_add(standard, width, call.scalar(median, dtype));
  });
}

bool can_hold_flags(const Tensor& tensor) {
  return is_in(kOnOrdered, tensor.dtype()) && !is_wide_unsigned(tensor.dtype());
}

Outcome lower_bernoulli_(Call& call, const Tensor& self, double chance, Randomness randomness) {
  if (!can_hold_flags(self) || !self.is_writable() || !(chance >= 0 && chance <= 1))
    return kDecline;
  const Value drawn = emit(Bernoulli{self.shape()}, {call.key(randomness), call.scalar(chance)});
  return give(self.write(cast(drawn, self.dtype())));
}

Outcome lower_bernoulli_by_tensor(Call& call, const Tensor& self, const Tensor& chances,
                                  Randomness randomness) {
  if (!can_hold_flags(self) || !is_floating(chances.dtype()) ||
      !broadcasts_to(chances.shape(), self.shape())) {
    return kDecline;
  }
  const Value chance = cast(chances.value(), opmath_dtype(chances.dtype()));
  const Value is_not_negative = chance >= 0;
  const Value key = checked_key(call, randomness, both(is_not_negative, chance <= 1),
                                "Expected p_in >= 0 && p_in <= 1 to be true, but got false.");
  const Value drawn = random_uniform(key, chance.dtype(), self.shape()) < chance;
  return give(contiguous(cast(drawn, self.dtype())));
}

Outcome lower_bernoulli(Call& call, const Tensor& self, Randomness randomness) {
  return lower_bernoulli_by_tensor(call, self, self, randomness);
}

// One draw for each row, by an exponential race: each class waits for a random time that is
// exponential with its weight as the rate, and the first wins.
Outcome lower_multinomial(Call& call, const Tensor& weights, int64_t count, Unused /*replaces*/,
                          Randomness randomness) {
  constexpr int64_t kMostClasses = 1 << 24;  // Eager refuses more.
  if (count != 1 || !is_floating(weights.dtype()) || weights.rank() < 1 || weights.rank() > 2 ||
      weights.shape().back() > kMostClasses) {
    return kDecline;
  }
  const int64_t axis = weights.rank() - 1;
  const Value rates = cast(weights.value(), opmath_dtype(weights.dtype()));
  const Value is_not_negative = rates >= 0;
  const Value is_bad =
      logical_not(both(is_not_negative, rates < std::numeric_limits<double>::infinity()));
  const Value bad_rates = sum(cast(is_bad, DType::kF32), {axis});
  const Value first_check =
      check_none(bad_rates > 0, "probability tensor contains either `inf`, `nan` or element < 0");
  const Value second_check = check_none(
      equal(sum(rates, {axis}), 0), "invalid multinomial distribution (sum of probabilities <= 0)");
  const Value waits =
      -log1p(-random_open_uniform(call.key(randomness), rates.dtype(), rates.shape()));
  // A tiny rate over its wait may round to zero, and must still beat a rate of zero.
  const Value speeds = where(rates > 0, rates / waits, -1);
  return give(
      contiguous(emit(ArgReduce{true, axis}, {speeds}).next() + first_check + second_check));
}

}  // namespace

const Family kRandomFamily([](Lowerings& ops) {
  ops.add("uniform_", lower_uniform_);
  ops.add("normal_", lower_normal_);
  for (const char* name : {"normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor"})
    ops.add(name, lower_normal);
  ops.add("log_normal_", lower_log_normal_);
  ops.add("exponential_", lower_exponential_);
  ops.add("cauchy_", lower_cauchy_);
  ops.add("bernoulli_.float", lower_bernoulli_);
  ops.add("bernoulli_.Tensor", lower_bernoulli_by_tensor);
  ops.add("bernoulli", lower_bernoulli);
  ops.add("multinomial", lower_multinomial);
});

}  // namespace markstep::frontend
