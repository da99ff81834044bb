#include <ATen/cpu/vec/vec.h>

#include <utility>

#include "backends/cpu/kernels/loop/registers.h"
#include "backends/cpu/kernels/math.h"
#include "support/error.h"

namespace markstep::kernels {
namespace {

// PyTorch's own vector functions, so that results round as eager's do.
using Floats = at::vec::Vectorized<float>;
constexpr int64_t kWidth = Floats::size();
static_assert(kStride % kWidth == 0);

template <class T>
struct Cursor {
  explicit Cursor(const Register& held)
      : data(reinterpret_cast<const T*>(held.data)), advance(held.advance) {}

  const T* data;
  int64_t advance;
};

template <auto kBody, class... Cursors>
void map_vectors(float* to, int64_t count, Cursors... from) {
  for (; count >= kStride; count -= kStride, to += kStride, ((from.data += from.advance), ...)) {
#pragma GCC unroll 4
    for (int64_t at = 0; at < kStride; at += kWidth) {
      kBody(Floats::loadu(from.data + at)...).store(to + at);
    }
  }
  int64_t at = 0;
  for (; at + kWidth <= count; at += kWidth) kBody(Floats::loadu(from.data + at)...).store(to + at);
  if (at < count) kBody(Floats::loadu(from.data + at, count - at)...).store(to + at, count - at);
}

template <auto kBody, int kArity>
void on_floats(std::byte* result, const Register* registers, const int* arguments, int64_t count) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    map_vectors<kBody>(reinterpret_cast<float*>(result), count,
                       Cursor<float>(registers[arguments[kIndex]])...);
  }(std::make_integer_sequence<int, kArity>());
}

template <math::Lanes (*kBody)(math::Lanes)>
void on_vectors(std::byte* result, const Register* registers, const int* arguments, int64_t count) {
  auto* to = reinterpret_cast<float*>(result);
  Cursor<float> from(registers[arguments[0]]);
  for (; count >= kStride; count -= kStride, to += kStride, from.data += from.advance) {
    unrolled<kStride / kLanes>([&](auto i) MS_INLINE {
      store(to + i * kLanes, kBody(load(from.data + i * kLanes)).value);
    });
  }
  for (int64_t at = 0; at < count; at += kLanes) {
    store(to + at, kBody(load(from.data + at, count - at)).value, count - at);
  }
}

template <auto kBody, class Result, class... Cursors>
void map_elements(Result* to, int64_t count, Cursors... from) {
  for (; count > 0; count -= kStride, to += kStride, ((from.data += from.advance), ...)) {
    const int64_t length = std::min(count, kStride);
    for (int64_t at = 0; at < length; ++at) to[at] = static_cast<Result>(kBody(from.data[at]...));
  }
}

template <auto kBody, class Result, class... Operands>
void on_elements(std::byte* result, const Register* registers, const int* arguments,
                 int64_t count) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    map_elements<kBody>(reinterpret_cast<Result*>(result), count,
                        Cursor<Operands>(registers[arguments[kIndex]])...);
  }(std::index_sequence_for<Operands...>());
}

Instruction float_instruction(Function function) {
  using V = Floats;
  switch (function) {
    case Function::kNeg:
      return on_floats<[](V x) { return x.neg(); }, 1>;
    case Function::kAbs:
      return on_floats<[](V x) { return x.abs(); }, 1>;
    case Function::kSqrt:
      return on_floats<[](V x) { return x.sqrt(); }, 1>;
    case Function::kExp:
      return on_vectors<math::exp>;
    case Function::kExpm1:
      return on_floats<[](V x) { return x.expm1(); }, 1>;
    case Function::kLog:
      return on_floats<[](V x) { return x.log(); }, 1>;
    case Function::kLog1p:
      return on_floats<[](V x) { return x.log1p(); }, 1>;
    case Function::kSigmoid:
      return on_vectors<math::sigmoid>;
    case Function::kTanh:
      return on_vectors<math::tanh>;
    case Function::kErf:
      return on_vectors<math::erf>;
    case Function::kSin:
      return on_floats<[](V x) { return x.sin(); }, 1>;
    case Function::kCos:
      return on_floats<[](V x) { return x.cos(); }, 1>;
    case Function::kFloor:
      return on_floats<[](V x) { return x.floor(); }, 1>;
    case Function::kAdd:
      return on_floats<[](V a, V b) { return a + b; }, 2>;
    case Function::kSub:
      return on_floats<[](V a, V b) { return a - b; }, 2>;
    case Function::kMul:
      return on_floats<[](V a, V b) { return a * b; }, 2>;
    case Function::kDiv:
      return on_floats<[](V a, V b) { return a / b; }, 2>;
    case Function::kPow:
      return on_floats<[](V a, V b) { return a.pow(b); }, 2>;
    case Function::kMaximum:
      return on_floats<[](V a, V b) { return at::vec::maximum(a, b); }, 2>;
    case Function::kMinimum:
      return on_floats<[](V a, V b) { return at::vec::minimum(a, b); }, 2>;
    case Function::kEqual:
      return on_floats<[](V a, V b) { return a.eq(b); }, 2>;
    case Function::kNotEqual:
      return on_floats<[](V a, V b) { return a.ne(b); }, 2>;
    case Function::kLess:
      return on_floats<[](V a, V b) { return a.lt(b); }, 2>;
    case Function::kLessEqual:
      return on_floats<[](V a, V b) { return a.le(b); }, 2>;
    case Function::kWhere:
      return on_floats<[](V c, V a, V b) { return V::blendv(a, b, c == V(0)); }, 3>;
    case Function::kMulAdd:
      return on_floats<[](V a, V b, V c) { return at::vec::fmadd(a, b, c); }, 3>;
  }
  return nullptr;
}

// Unsigned where overflow must wrap.
Instruction integer_instruction(Function function) {
  using I = int64_t;
  using U = uint64_t;
  switch (function) {
    case Function::kNeg:
      return on_elements<[](U x) { return -x; }, U, U>;
    case Function::kAbs:
      return on_elements<[](U x) { return static_cast<I>(x) < 0 ? -x : x; }, U, U>;
    case Function::kAdd:
      return on_elements<[](U a, U b) { return a + b; }, U, U, U>;
    case Function::kSub:
      return on_elements<[](U a, U b) { return a - b; }, U, U, U>;
    case Function::kMul:
      return on_elements<[](U a, U b) { return a * b; }, U, U, U>;
    case Function::kMaximum:
      return on_elements<[](I a, I b) { return std::max(a, b); }, I, I, I>;
    case Function::kMinimum:
      return on_elements<[](I a, I b) { return std::min(a, b); }, I, I, I>;
    case Function::kEqual:
      return on_elements<[](I a, I b) { return a == b; }, float, I, I>;
    case Function::kNotEqual:
      return on_elements<[](I a, I b) { return a != b; }, float, I, I>;
    case Function::kLess:
      return on_elements<[](I a, I b) { return a < b; }, float, I, I>;
    case Function::kLessEqual:
      return on_elements<[](I a, I b) { return a <= b; }, float, I, I>;
    case Function::kWhere:
      return on_elements<[](float c, I a, I b) { return c != 0 ? a : b; }, I, float, I, I>;
    case Function::kMulAdd:
      return on_elements<[](U a, U b, U c) { return a * b + c; }, U, U, U, U>;
    default:
      return nullptr;
  }
}

template <class From>
Instruction cast_from(DType to) {
  switch (to) {
    case DType::kF32:
      return on_elements<[](From x) { return x; }, float, From>;
    case DType::kBF16:
      return on_elements<[](From x) { return c10::BFloat16(static_cast<float>(x)); }, float, From>;
    case DType::kBool:
      return on_elements<[](From x) { return x != 0; }, float, From>;
    case DType::kI64:
      return on_elements<[](From x) { return x; }, int64_t, From>;
    case DType::kI32:
      return on_elements<[](From x) { return static_cast<int32_t>(x); }, int64_t, From>;
    case DType::kU8:
      return on_elements<[](From x) { return static_cast<int64_t>(x) & 0xff; }, int64_t, From>;
    default:
      return nullptr;
  }
}

}  // namespace

Instruction apply_instruction(Function function, DType dtype) {
  const Instruction found =
      held_as_float(dtype) ? float_instruction(function) : integer_instruction(function);
  MS_INVARIANT(found != nullptr, "there is no {} of {}", function, dtype);
  return found;
}

Instruction cast_instruction(DType from, DType to) {
  if (held_as_float(from) && (to == from || to == DType::kF32)) {
    return on_floats<[](Floats x) { return x; }, 1>;
  }
  if (held_as_float(from) && to == DType::kBF16) return on_vectors<math::round_to_bf16>;
  const Instruction found = held_as_float(from) ? cast_from<float>(to) : cast_from<int64_t>(to);
  MS_INVARIANT(found != nullptr, "there is no cast from {} to {}", from, to);
  return found;
}

}  // namespace markstep::kernels
