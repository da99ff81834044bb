// Finds the instruction for a value of a loop. Those on vectors of floats are here, and the rest in
// backends/cpu/scalar.
#include "backends/cpu/kernels/loop/instructions/maps.h"
#include "support/error.h"

namespace markstep::kernels {
namespace {

using enum Function;

template <class T>
Instruction instruction_of_either_width(Function function) {
  using V = at::vec::Vectorized<T>;
  switch (function) {
      // clang-format off
    case kNeg: return on_vectors<T, [](V x) { return x.neg(); }>;
    case kAbs: return on_vectors<T, [](V x) { return x.abs(); }>;
    case kSqrt: return on_vectors<T, [](V x) { return x.sqrt(); }>;
    case kExp2: return on_vectors<T, [](V x) { return x.exp2(); }>;
    case kExpm1: return on_vectors<T, [](V x) { return x.expm1(); }>;
    case kLog: return on_vectors<T, [](V x) { return x.log(); }>;
    case kLog2: return on_vectors<T, [](V x) { return x.log2(); }>;
    case kLog10: return on_vectors<T, [](V x) { return x.log10(); }>;
    case kLog1p: return on_vectors<T, [](V x) { return x.log1p(); }>;
    case kErfc: return on_vectors<T, [](V x) { return x.erfc(); }>;
    case kSin: return on_vectors<T, [](V x) { return x.sin(); }>;
    case kCos: return on_vectors<T, [](V x) { return x.cos(); }>;
    case kTan: return on_vectors<T, [](V x) { return x.tan(); }>;
    case kAsin: return on_vectors<T, [](V x) { return x.asin(); }>;
    case kAcos: return on_vectors<T, [](V x) { return x.acos(); }>;
    case kAtan: return on_vectors<T, [](V x) { return x.atan(); }>;
    case kSinh: return on_vectors<T, [](V x) { return x.sinh(); }>;
    case kCosh: return on_vectors<T, [](V x) { return x.cosh(); }>;
    case kAtanh: return on_vectors<T, [](V x) { return x.atanh(); }>;
    case kFloor: return on_vectors<T, [](V x) { return x.floor(); }>;
    case kCeil: return on_vectors<T, [](V x) { return x.ceil(); }>;
    case kRound: return on_vectors<T, [](V x) { return x.round(); }>;
    case kTrunc: return on_vectors<T, [](V x) { return x.trunc(); }>;
    case kAdd: return on_vectors<T, [](V a, V b) { return a + b; }, 2>;
    case kSub: return on_vectors<T, [](V a, V b) { return a - b; }, 2>;
    case kMul: return on_vectors<T, [](V a, V b) { return a * b; }, 2>;
    case kDiv: return on_vectors<T, [](V a, V b) { return a / b; }, 2>;
    case kFmod: return on_vectors<T, [](V a, V b) { return a.fmod(b); }, 2>;
    case kPow: return on_vectors<T, [](V a, V b) { return a.pow(b); }, 2>;
    case kAtan2: return on_vectors<T, [](V a, V b) { return a.atan2(b); }, 2>;
    case kHypot: return on_vectors<T, [](V a, V b) { return a.hypot(b); }, 2>;
    case kCopysign: return on_vectors<T, [](V a, V b) { return a.copysign(b); }, 2>;
    case kMaximum: return on_vectors<T, [](V a, V b) { return at::vec::maximum(a, b); }, 2>;
    case kMinimum: return on_vectors<T, [](V a, V b) { return at::vec::minimum(a, b); }, 2>;
    case kMulAdd: return on_vectors<T, [](V a, V b, V c) { return at::vec::fmadd(a, b, c); }, 3>;
    default: return nullptr;
      // clang-format on
  }
}

Instruction float32_instruction(Function function) {
  using T = float;
  using V = at::vec::Vectorized<T>;
  switch (function) {
      // clang-format off
    case kExp: return on_lanes<math::exp>;
    case kSigmoid: return on_lanes<math::sigmoid>;
    case kTanh: return on_lanes<math::tanh>;
    case kErf: return on_lanes<math::erf>;
    case kEqual: return on_vectors<T, [](V a, V b) { return a.eq(b); }, 2>;
    case kNotEqual: return on_vectors<T, [](V a, V b) { return a.ne(b); }, 2>;
    case kLess: return on_vectors<T, [](V a, V b) { return a.lt(b); }, 2>;
    case kLessEqual: return on_vectors<T, [](V a, V b) { return a.le(b); }, 2>;
    case kWhere: return on_vectors<T, [](V c, V a, V b) { return V::blendv(a, b, c == V(0)); }, 3>;
    default: return instruction_of_either_width<T>(function);
      // clang-format on
  }
}

Instruction float64_instruction(Function function) {
  using T = double;
  using V = at::vec::Vectorized<T>;
  switch (function) {
      // clang-format off
    case kExp: return on_vectors<T, [](V x) { return x.exp(); }>;
    case kSigmoid: return on_vectors<T, [](V x) { return (V(1) + x.neg().exp()).reciprocal(); }>;
    case kTanh: return on_vectors<T, [](V x) { return x.tanh(); }>;
    case kErf: return on_vectors<T, [](V x) { return x.erf(); }>;
    default: return instruction_of_either_width<T>(function);
      // clang-format on
  }
}

Instruction float_instruction(Function function, DType held) {
  const Instruction found =
      held == DType::kF32 ? float32_instruction(function) : float64_instruction(function);
  return found != nullptr ? found : scalar::float_instruction(function, held);
}

Instruction apply_instruction(Function function, DType dtype) {
  const DType held = held_dtype(dtype);
  const Instruction found = is_floating(held)  ? float_instruction(function, held)
                            : is_complex(held) ? scalar::complex_instruction(function, held)
                                               : scalar::integer_instruction(function, held);
  MS_INVARIANT(found != nullptr, "there is no {} of {}", function, dtype);
  return found;
}

Instruction cast_instruction(DType from, DType to) {
  if (held_as_float(from)) {
    if (to == from || to == DType::kF32)
      return on_vectors<float, [](at::vec::Vectorized<float> x) { return x; }>;
    if (to == DType::kBF16) return on_lanes<math::round_to_bf16>;
    if (to == DType::kF16) return on_lanes<math::round_to_f16>;
  }
  return scalar::cast_instruction(from, to);
}

}  // namespace

Instruction instruction_for(const LoopSpec& spec, const LoopSpec::Value& value) {
  const DType from = spec.values[value.arguments.back()].dtype;
  return value.kind == LoopSpec::Value::Kind::kCast ? cast_instruction(from, value.dtype)
                                                    : apply_instruction(value.function, from);
}

}  // namespace markstep::kernels
