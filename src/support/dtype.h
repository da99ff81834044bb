#pragma once

#include <cstdint>
#include <string>

namespace markstep {

// Numbered as `c10::ScalarType`. PyTorch's other dtypes, such as the 8-bit floats, are valid values
// too, but the IR only moves their elements.
enum class DType : uint8_t {
  kU8 = 0,
  kI8 = 1,
  kI16 = 2,
  kI32 = 3,
  kI64 = 4,
  kF16 = 5,
  kF32 = 6,
  kF64 = 7,
  kC32 = 8,
  kC64 = 9,
  kC128 = 10,
  kBool = 11,
  kBF16 = 15,
  kU16 = 27,
  kU32 = 28,
  kU64 = 29,
};

constexpr bool is_16_bit_float(DType dtype) {
  return dtype == DType::kF16 || dtype == DType::kBF16;
}
constexpr bool is_floating(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kF64 || is_16_bit_float(dtype);
}
constexpr bool is_complex(DType dtype) { return dtype >= DType::kC32 && dtype <= DType::kC128; }
// PyTorch stores and converts these, but most of its kernels refuse them.
constexpr bool is_wide_unsigned(DType dtype) {
  return dtype >= DType::kU16 && dtype <= DType::kU64;
}
constexpr bool is_unsigned(DType dtype) { return dtype == DType::kU8 || is_wide_unsigned(dtype); }
// Booleans do not count as integers.
constexpr bool is_integer(DType dtype) { return dtype <= DType::kI64 || is_wide_unsigned(dtype); }
// Whether it is one of the enumerators above.
constexpr bool is_arithmetic(DType dtype) {
  return dtype <= DType::kBool || dtype == DType::kBF16 || is_wide_unsigned(dtype);
}

// The dtype in which PyTorch's kernels compute on such elements, before they round the result.
constexpr DType opmath_dtype(DType dtype) {
  return is_16_bit_float(dtype) ? DType::kF32 : dtype == DType::kC32 ? DType::kC64 : dtype;
}
// The dtype of a complex number's two parts. Any other dtype is its own.
constexpr DType real_dtype(DType dtype) {
  return dtype == DType::kC32    ? DType::kF16
         : dtype == DType::kC64  ? DType::kF32
         : dtype == DType::kC128 ? DType::kF64
                                 : dtype;
}

int64_t size_of(DType dtype);
std::string to_string(DType dtype);

}  // namespace markstep
