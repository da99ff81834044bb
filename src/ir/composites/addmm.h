#pragma once

#include "ir/ops/elementwise.h"
#include "ir/ops/matmul.h"
#include "ir/ops/views.h"

namespace markstep {

// (a, b, addend) -> a @ b + addend, or (a, b, addend, alpha, beta) -> alpha * a @ b + beta *
// addend. The factors are scalars of the `opmath_dtype`, and the result is rounded once. That
// single rounding is all that sets this op apart from its expression, so only 16-bit floats need
// it.
struct Addmm {
  static constexpr std::string_view kName = "addmm";
  static constexpr Trait kTraits = kNoTraits;
  enum Operand : uint8_t { kA, kB, kAddend, kAlpha, kBeta };

  static auto attrs() { return std::tuple(); }
  static bool is_scaled(size_t input_count) { return input_count > kAlpha; }
  static Type infer(InputTypes in) {
    Type result = Matmul::infer(in);
    MS_INVARIANT(
        in[kAddend].dtype == result.dtype && broadcasts_to(in[kAddend].shape, result.shape),
        "addmm: cannot add {} to {}", in[kAddend], result);
    return result;
  }
  static Value decompose(const Values& in) {
    const auto wide = [&](Operand index) {
      return cast(in[index], opmath_dtype(in[index].dtype()));
    };
    const Value result = matmul(wide(kA), wide(kB)), addend = wide(kAddend);
    return is_scaled(in.size()) ? result * in[kAlpha] + addend * in[kBeta] : result + addend;
  }
};

}  // namespace markstep
