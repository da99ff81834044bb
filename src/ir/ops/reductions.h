// Reductions of f32 values. They keep the reduced axes, so results broadcast against the input.
#pragma once

#include "ir/ops/elementwise.h"

namespace markstep {

inline Type reduced(const Type& x, const Dims& axes) {
  MS_INVARIANT(x.dtype == DType::kF32, "cannot reduce {}", x);
  Type result{x.dtype, x.shape};
  for (const int64_t axis : axes) {
    MS_INVARIANT(axis >= 0 && axis < x.rank(), "{} has no axis {}", x, axis);
    result.shape[axis] = 1;
  }
  return result;
}

struct Sum {
  static constexpr std::string_view kName = "sum";
  static constexpr Trait kTraits = kReduction;
  Dims axes;

  auto attrs() const { return std::tie(axes); }
  Type infer(InputTypes in) const { return reduced(in[0], axes); }
};

// The mean and the biased variance, accurate even when the mean dwarfs the spread.
struct Moments {
  static constexpr std::string_view kName = "moments";
  static constexpr Trait kTraits = kReduction;
  Dims axes;

  auto attrs() const { return std::tie(axes); }
  Types infer(InputTypes in) const { return Types(2, reduced(in[0], axes)); }
};

// Along the last axis: the maximum m, and the sum of exp(x - m).
struct SoftmaxTotals {
  static constexpr std::string_view kName = "softmax_totals";
  static constexpr Trait kTraits = kNoTraits;

  static auto attrs() { return std::tuple(); }
  static Types infer(InputTypes in) { return Types(2, reduced(in[0], {in[0].rank() - 1})); }
};

inline double count_along(Value x, const Dims& axes) {
  return static_cast<double>(product(reordered(x.shape(), axes)));
}

inline Value sum(Value x, const Dims& axes) { return emit(Sum{axes}, {x}); }
inline Value mean(Value x, const Dims& axes) { return sum(x, axes) / count_along(x, axes); }

struct MeanAndVariance {
  Value mean, variance;
};

inline MeanAndVariance moments(Value x, const Dims& axes) {
  const Value first = emit(Moments{axes}, {x});
  return {first, first.next()};
}

}  // namespace markstep
