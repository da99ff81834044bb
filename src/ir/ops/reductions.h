// Reductions. They keep the reduced axes with size 1, so a result broadcasts against the input.
// A result has the input's dtype. 16-bit floats accumulate in float32, and integers wrap around.
#pragma once

#include "ir/ops/elementwise.h"

namespace markstep {

inline Type reduced(const Type& x, const Dims& axes) {
  Type result{x.dtype, x.shape};
  for (const int64_t axis : axes) {
    MS_INVARIANT(axis >= 0 && axis < x.rank(), "{} has no axis {}", x, axis);
    result.shape[axis] = 1;
  }
  return result;
}

// This is an op apart from `Reduce` because back ends fuse it. It takes any dtype but bool.
struct Sum {
  static constexpr std::string_view kName = "sum";
  static constexpr Trait kTraits = kReduction;
  Dims axes;

  auto attrs() const { return std::tie(axes); }
  Type infer(InputTypes in) const {
    MS_INVARIANT(in[0].dtype != DType::kBool, "cannot sum {}", in[0]);
    return reduced(in[0], axes);
  }
};

// A maximum or a minimum is NaN if any element is. Of booleans, they are "any" and "all".
struct Reduce {
  enum class Kind : uint8_t { kProduct, kMax, kMin };

  static constexpr std::string_view kName = "reduce";
  static constexpr Trait kTraits = kReduction;
  Kind kind;
  Dims axes;

  auto attrs() const { return std::tie(kind, axes); }
  std::string label() const {
    return text("reduce_{} {}",
                kind == Kind::kProduct ? "prod"
                : kind == Kind::kMax   ? "max"
                                       : "min",
                axes);
  }
  Type infer(InputTypes in) const {
    MS_INVARIANT(kind == Kind::kProduct ? in[0].dtype != DType::kBool : !is_complex(in[0].dtype),
                 "{} cannot take {}", label(), in[0]);
    return reduced(in[0], axes);
  }
  // Reduces one axis at a time.
  Value decompose(const Values& in) const {
    Value x = in[0];
    for (const int64_t axis : axes) x = emit(Reduce{kind, {axis}}, {x});
    return x;
  }
};

// Gives the largest or the smallest element along an axis, and then its i64 index. A NaN wins
// over any number, and the first of equal elements wins.
struct ArgReduce {
  static constexpr std::string_view kName = "arg_reduce";
  static constexpr Trait kTraits = kReduction;
  bool is_max;
  int64_t axis;

  auto attrs() const { return std::tie(is_max, axis); }
  std::string label() const { return text("arg{} {}", is_max ? "max" : "min", axis); }
  Types infer(InputTypes in) const {
    MS_INVARIANT(!is_complex(in[0].dtype), "{} has no order", in[0]);
    const Type extreme = reduced(in[0], {axis});
    return {extreme, {DType::kI64, extreme.shape}};
  }
  Values decompose(const Values& in) const;
};

inline double count_along(Value x, const Dims& axes) {
  return static_cast<double>(product(reordered(x.shape(), axes)));
}

inline Value sum(Value x, const Dims& axes) { return emit(Sum{axes}, {x}); }
inline Value mean(Value x, const Dims& axes) { return sum(x, axes) / count_along(x, axes); }
inline Value prod(Value x, const Dims& axes) {
  return emit(Reduce{Reduce::Kind::kProduct, axes}, {x});
}
inline Value amax(Value x, const Dims& axes) { return emit(Reduce{Reduce::Kind::kMax, axes}, {x}); }
inline Value amin(Value x, const Dims& axes) { return emit(Reduce{Reduce::Kind::kMin, axes}, {x}); }

// Gives the mean and the biased variance of floats, accurately even if the mean dwarfs the spread.
struct Moments {
  static constexpr std::string_view kName = "moments";
  static constexpr Trait kTraits = kReduction;
  Dims axes;

  auto attrs() const { return std::tie(axes); }
  Types infer(InputTypes in) const {
    MS_INVARIANT(is_floating(in[0].dtype), "{} has no moments", in[0]);
    return Types(2, reduced(in[0], axes));
  }
  Values decompose(const Values& in) const;
};

struct MeanAndVariance {
  Value mean, variance;
};

inline MeanAndVariance moments(Value x, const Dims& axes) {
  const Value first = emit(Moments{axes}, {x});
  return {first, first.next()};
}

}  // namespace markstep
