// Turns a function of single elements into an instruction that maps it over a tile.
#pragma once

#include <type_traits>
#include <utility>

#include "backends/cpu/scalar/instructions.h"

namespace markstep::kernels::scalar {

template <class T>
struct Cursor {
  explicit Cursor(const Register& held)
      : data(reinterpret_cast<const T*>(held.data)), advance(held.advance) {}

  const T* data;
  int64_t advance;
};

template <auto kBody, class Result, class... Cursors>
void map_elements(Result* to, int64_t count, Cursors... from) {
  for (; count >= kStride; count -= kStride, to += kStride, ((from.data += from.advance), ...)) {
    // With a constant length and no fear of overlap, the compiler vectorises what it can.
#pragma GCC ivdep
    for (int64_t at = 0; at < kStride; ++at) to[at] = static_cast<Result>(kBody(from.data[at]...));
  }
  for (int64_t at = 0; at < count; ++at) to[at] = static_cast<Result>(kBody(from.data[at]...));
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

}  // namespace markstep::kernels::scalar
