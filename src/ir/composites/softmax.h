// Softmax and log-softmax along one axis, in any floating dtype.
//
// Like a norm, each is two nodes: one finds its statistics, and a cheap one applies them.
#pragma once

#include "ir/ops/reductions.h"

namespace markstep {

// x -> a shift, and the sum of exp(x - shift). Both keep the axis, and have the `opmath_dtype` of
// x. The shift is the maximum. If all elements are -infinity, both results are 0. If any is NaN,
// so is the sum.
struct SoftmaxStatistics {
  static constexpr std::string_view kName = "softmax_statistics";
  static constexpr Trait kTraits = kNoTraits;
  int64_t axis;

  auto attrs() const { return std::tie(axis); }
  Types infer(InputTypes in) const {
    return Types(2, reduced({opmath_dtype(in[0].dtype), in[0].shape}, {axis}));
  }
  Values decompose(const Values& in) const;
};

// (x, shift, factor) -> exp(x - shift) * factor.
struct Softmax {
  static constexpr std::string_view kName = "softmax";
  static constexpr Trait kTraits = kCheapToRecompute;

  static auto attrs() { return std::tuple(); }
  static Type infer(InputTypes in) { return {in[0].dtype, in[0].shape}; }
  static Value decompose(const Values& in);
};

// (x, shift, log of the sum) -> x - shift - log of the sum.
struct LogSoftmax {
  static constexpr std::string_view kName = "log_softmax";
  static constexpr Trait kTraits = kCheapToRecompute;

  static auto attrs() { return std::tuple(); }
  static Type infer(InputTypes in) { return {in[0].dtype, in[0].shape}; }
  static Value decompose(const Values& in);
};

// (gradient, the result of a softmax or of a log-softmax) -> the gradient of x.
struct SoftmaxGrad {
  static constexpr std::string_view kName = "softmax_grad";
  static constexpr Trait kTraits = kNoTraits;
  int64_t axis;
  bool is_log;

  auto attrs() const { return std::tie(axis, is_log); }
  static Type infer(InputTypes in) { return {in[0].dtype, in[0].shape}; }
  Value decompose(const Values& in) const;
};

Value softmax(Value x, int64_t axis);
Value log_softmax(Value x, int64_t axis);
// It gives zeros where all elements are -infinity. A plain softmax gives NaN there.
Value safe_softmax(Value x, int64_t axis);

}  // namespace markstep
