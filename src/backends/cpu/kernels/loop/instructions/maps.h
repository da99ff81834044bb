// Turns a function of vectors, or of single elements, into an instruction that maps it over a tile.
#pragma once

#include <ATen/cpu/vec/vec.h>

#include <utility>

#include "backends/cpu/kernels/loop/registers.h"
#include "backends/cpu/kernels/math.h"

namespace markstep::kernels {

// Each gives null for a function that its dtypes lack.
Instruction float_instruction(Function function, DType held);
Instruction integer_instruction(Function function, DType held);
Instruction complex_instruction(Function function, DType held);

template <class T>
struct Cursor {
  explicit Cursor(const Register& held)
      : data(reinterpret_cast<const T*>(held.data)), advance(held.advance) {}

  const T* data;
  int64_t advance;
};

template <auto kBody, class T, class... Cursors>
void map_vectors(T* to, int64_t count, Cursors... from) {
  using Vector = at::vec::Vectorized<T>;
  constexpr int64_t kWidth = Vector::size();
  static_assert(kStride % kWidth == 0);
  for (; count >= kStride; count -= kStride, to += kStride, ((from.data += from.advance), ...)) {
#pragma GCC unroll 4
    for (int64_t at = 0; at < kStride; at += kWidth) {
      kBody(Vector::loadu(from.data + at)...).store(to + at);
    }
  }
  int64_t at = 0;
  for (; at + kWidth <= count; at += kWidth) kBody(Vector::loadu(from.data + at)...).store(to + at);
  if (at < count) kBody(Vector::loadu(from.data + at, count - at)...).store(to + at, count - at);
}

// `kBody` takes PyTorch's vectors of `T`, so that results round as eager's do.
template <class T, auto kBody, int kArity = 1>
void on_vectors(std::byte* result, const Register* registers, const int* arguments, int64_t count) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    map_vectors<kBody>(reinterpret_cast<T*>(result), count,
                       Cursor<T>(registers[arguments[kIndex]])...);
  }(std::make_integer_sequence<int, kArity>());
}

// `kBody` is one of our own functions of float32.
template <math::Lanes (*kBody)(math::Lanes)>
void on_lanes(std::byte* result, const Register* registers, const int* arguments, int64_t count) {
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

// The functions that make or take booleans, for elements of another width than a boolean's.
template <class T>
Instruction instruction_with_booleans(Function function) {
  if constexpr (std::is_arithmetic_v<T>) {
    if (function == Function::kLess)
      return on_elements<[](T a, T b) { return a < b; }, float, T, T>;
    if (function == Function::kLessEqual)
      return on_elements<[](T a, T b) { return a <= b; }, float, T, T>;
  }
  switch (function) {
    case Function::kEqual:
      return on_elements<[](T a, T b) { return a == b; }, float, T, T>;
    case Function::kNotEqual:
      return on_elements<[](T a, T b) { return a != b; }, float, T, T>;
    case Function::kWhere:
      return on_elements<[](float c, T a, T b) { return c != 0 ? a : b; }, T, float, T, T>;
    default:
      return nullptr;
  }
}

}  // namespace markstep::kernels
