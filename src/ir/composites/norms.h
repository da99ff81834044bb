// Batch, layer, RMS and group norms, in any floating dtype.
//
// A norm is two nodes: one finds its statistics, and `Normalize` applies them. Only the first is
// costly, so a normalised value can be computed again instead of being stored. Statistics, and the
// gradients of weights and biases, have the `opmath_dtype` of x. The inputs besides x and its
// gradient may have any floating dtype. "rstd" is the reciprocal of the standard deviation.
#pragma once

#include "ir/ops/reductions.h"

namespace markstep {

// (x, epsilon) -> the mean, the biased variance and rstd, which keep the reduced axes.
struct NormStatistics {
  static constexpr std::string_view kName = "norm_statistics";
  static constexpr Trait kTraits = kNoTraits;
  Dims axes;

  auto attrs() const { return std::tie(axes); }
  Types infer(InputTypes in) const {
    return Types(3, reduced({opmath_dtype(in[0].dtype), in[0].shape}, axes));
  }
  Values decompose(const Values& in) const;
};

// (x, epsilon) -> the reciprocal of the root mean square, which keeps the reduced axes.
struct RmsStatistics {
  static constexpr std::string_view kName = "rms_statistics";
  static constexpr Trait kTraits = kNoTraits;
  Dims axes;

  auto attrs() const { return std::tie(axes); }
  Type infer(InputTypes in) const {
    return reduced({opmath_dtype(in[0].dtype), in[0].shape}, axes);
  }
  Value decompose(const Values& in) const;
};

// (x [N,C,...], epsilon) -> the mean and rstd [N,groups].
struct GroupStatistics {
  static constexpr std::string_view kName = "group_statistics";
  static constexpr Trait kTraits = kNoTraits;
  int64_t groups;

  auto attrs() const { return std::tie(groups); }
  Types infer(InputTypes in) const {
    return Types(2, {opmath_dtype(in[0].dtype), {in[0].shape[0], groups}});
  }
  Values decompose(const Values& in) const;
};

// Repeats each group's statistic for each of its channels, so that it broadcasts against x.
Value for_each_channel(Value statistic, const Dims& x_shape);

// (x, mean?, rstd, weight?, bias?) -> (x - mean) * rstd * weight + bias. All broadcast to x.
struct Normalize {
  static constexpr std::string_view kName = "normalize";
  static constexpr Trait kTraits = kCheapToRecompute;
  bool has_mean, has_weight, has_bias;

  auto attrs() const { return std::tie(has_mean, has_weight, has_bias); }
  static Type infer(InputTypes in) { return {in[0].dtype, in[0].shape}; }
  Value decompose(const Values& in) const;
};

// Any but x and rstd may be absent.
Value normalize(Value x, Value mean, Value rstd, Value weight, Value bias);

// Each of the following gives the gradients of x, of the weight and of the bias. The last two
// broadcast against x, as the weight does.

// (gradient, x [N,C,...], mean, rstd, weight?)
struct BatchNormGrads {
  static constexpr std::string_view kName = "batch_norm_grads";
  static constexpr Trait kTraits = kNoTraits;
  bool is_training;  // Whether the statistics came from x.
  bool has_weight;

  auto attrs() const { return std::tie(is_training, has_weight); }
  static Types infer(InputTypes in);
  Values decompose(const Values& in) const;
};

// (gradient, x, mean?, rstd, weight?). Without a mean, this is the gradient of an RMS norm.
struct LayerNormGrads {
  static constexpr std::string_view kName = "layer_norm_grads";
  static constexpr Trait kTraits = kNoTraits;
  int64_t first_axis;  // This axis and those after it were normalised.
  bool has_mean, has_weight;

  auto attrs() const { return std::tie(first_axis, has_mean, has_weight); }
  Types infer(InputTypes in) const;
  Values decompose(const Values& in) const;
};

// (gradient, x [N,C,...], mean [N,groups], rstd [N,groups], weight)
struct GroupNormGrads {
  static constexpr std::string_view kName = "group_norm_grads";
  static constexpr Trait kTraits = kNoTraits;

  static auto attrs() { return std::tuple(); }
  static Types infer(InputTypes in) { return BatchNormGrads::infer(in); }
  static Values decompose(const Values& in);
};

Dims axes_from(int64_t first, int64_t rank);
Dims axes_except(int64_t axis, int64_t rank);

}  // namespace markstep
