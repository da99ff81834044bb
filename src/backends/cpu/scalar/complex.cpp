// The instructions on complex numbers.
#include <c10/util/complex.h>

#include <numbers>

#include "backends/cpu/scalar/elements.h"

namespace markstep::kernels::scalar {
namespace {

template <class Part>
Instruction instruction_with_parts(Function function) {
  using enum Function;
  using T = c10::complex<Part>;
  switch (function) {
      // clang-format off
    // Eager's vectors subtract from zero too, which leaves a zero part positive.
    case kNeg: return on_elements<[](T z) { return T(0) - z; }, T, T>;
    case kAdd: return on_elements<[](T a, T b) { return a + b; }, T, T, T>;
    case kSub: return on_elements<[](T a, T b) { return a - b; }, T, T, T>;
    case kMul: return on_elements<[](T a, T b) { return a * b; }, T, T, T>;
    case kDiv: return on_elements<[](T a, T b) { return a / b; }, T, T, T>;
    case kMulAdd: return on_elements<[](T a, T b, T c) { return a * b + c; }, T, T, T, T>;
    case kSqrt: return on_elements<[](T z) { return std::sqrt(z); }, T, T>;
    case kExp: return on_elements<[](T z) { return std::exp(z); }, T, T>;
    case kExpm1: return on_elements<[](T z) { return std::expm1(z); }, T, T>;
    case kLog: return on_elements<[](T z) { return std::log(z); }, T, T>;
    case kLog2: return on_elements<[](T z) { return std::log2(z); }, T, T>;
    case kLog10: return on_elements<[](T z) { return std::log10(z); }, T, T>;
    case kLog1p: return on_elements<[](T z) { return std::log1p(z); }, T, T>;
    case kSin: return on_elements<[](T z) { return std::sin(z); }, T, T>;
    case kCos: return on_elements<[](T z) { return std::cos(z); }, T, T>;
    case kTan: return on_elements<[](T z) { return std::tan(z); }, T, T>;
    case kAsin: return on_elements<[](T z) { return std::asin(z); }, T, T>;
    case kAcos: return on_elements<[](T z) { return std::acos(z); }, T, T>;
    case kAtan: return on_elements<[](T z) { return std::atan(z); }, T, T>;
    case kSinh: return on_elements<[](T z) { return std::sinh(z); }, T, T>;
    case kCosh: return on_elements<[](T z) { return std::cosh(z); }, T, T>;
    case kTanh: return on_elements<[](T z) { return std::tanh(z); }, T, T>;
    case kAsinh: return on_elements<[](T z) { return std::asinh(z); }, T, T>;
    case kAcosh: return on_elements<[](T z) { return std::acosh(z); }, T, T>;
    case kAtanh: return on_elements<[](T z) { return std::atanh(z); }, T, T>;
    case kExp2: return on_elements<[](T z) { return std::exp(z * std::numbers::ln2_v<Part>); }, T, T>;
    case kSigmoid: return on_elements<[](T z) { return T(1) / (T(1) + std::exp(-z)); }, T, T>;
    case kReal: return on_elements<[](T z) { return z.real(); }, Part, T>;
    case kImag: return on_elements<[](T z) { return z.imag(); }, Part, T>;
    case kPow: return on_elements<[](T a, T b) { return std::pow(a, b); }, T, T, T>;
    default: return instruction_with_booleans<T>(function);
      // clang-format on
  }
}

}  // namespace

Instruction complex_instruction(Function function, DType held) {
  return held == DType::kC64 ? instruction_with_parts<float>(function)
                             : instruction_with_parts<double>(function);
}

}  // namespace markstep::kernels::scalar
