// The instructions on float32 and float64 that have no vector form.
#include <c10/util/complex.h>

#include <cmath>

#include "backends/cpu/scalar/elements.h"

namespace markstep::kernels::scalar {
namespace {

template <class T>
Instruction instruction_on_floats(Function function) {
  using Z = c10::complex<T>;
  switch (function) {
    // The vector forms of these two overflow where x * x does, so eager avoids them as well.
    case Function::kAsinh:
      return on_elements<[](T x) { return std::asinh(x); }, T, T>;
    case Function::kAcosh:
      return on_elements<[](T x) { return std::acosh(x); }, T, T>;
    case Function::kComplex:
      return on_elements<[](T a, T b) { return Z(a, b); }, Z, T, T>;
    default:
      return nullptr;
  }
}

}  // namespace

Instruction float_instruction(Function function, DType held) {
  if (held == DType::kF32) return instruction_on_floats<float>(function);
  const Instruction found = instruction_with_booleans<double>(function);
  return found != nullptr ? found : instruction_on_floats<double>(function);
}

}  // namespace markstep::kernels::scalar
