// The values that a program is given.
#pragma once

#include <array>
#include <cstring>

#include "ir/graph.h"

namespace markstep {

// One element of any dtype.
struct alignas(16) Element {
  std::array<uint64_t, 2> bits = {};

  template <class T>
  static Element of(T value) {
    Element element;
    std::memcpy(element.bits.data(), &value, sizeof value);
    return element;
  }
  // Each converts as a C++ cast would. A value past an integer dtype's range gives the nearest one
  // that fits, so an infinity gives the identity of a maximum or a minimum. Zero suits any dtype.
  static Element of(DType dtype, double real, double imaginary = 0);
  // Exact where a double would round. It wraps around in a narrower integer dtype.
  static Element of_integer(DType dtype, int64_t value);

  template <class T>
  T as() const {
    T value;
    std::memcpy(static_cast<void*>(&value), bits.data(), sizeof value);
    return value;
  }
};

// A buffer, in the layout that it already has.
struct Input {
  static constexpr std::string_view kName = "input";
  static constexpr Trait kTraits = kSource;
  int32_t index;
  Type type;

  auto attrs() const { return std::tie(index, type); }
  std::string label() const { return text("input {}", index); }
  Type infer(InputTypes /*none*/) const { return type; }
};

// A number that may change at each run without a new compile: a learning rate, a slice's start.
struct Scalar {
  static constexpr std::string_view kName = "scalar";
  static constexpr Trait kTraits = kSource;
  int32_t index;
  DType dtype;

  auto attrs() const { return std::tie(index, dtype); }
  std::string label() const { return text("scalar {}", index); }
  Type infer(InputTypes /*none*/) const { return {dtype}; }
};

// A number that is part of the program.
struct Constant {
  static constexpr std::string_view kName = "constant";
  static constexpr Trait kTraits = kSource;
  DType dtype;
  double value;

  // By bits, so that 0 and -0 differ and NaN equals itself.
  auto attrs() const { return std::tuple(dtype, std::bit_cast<uint64_t>(value)); }
  std::string label() const { return text("constant {}", value); }
  Type infer(InputTypes /*none*/) const { return {dtype}; }
};

inline Value constant(Graph& graph, DType dtype, double value) {
  return emit(graph, Constant{dtype, value});
}
inline Value constant_like(Value x, double value) { return constant(x.graph(), x.dtype(), value); }

}  // namespace markstep
