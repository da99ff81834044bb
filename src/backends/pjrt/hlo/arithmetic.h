// Elementwise StableHLO. Operands broadcast as in NumPy, and comparisons give predicates.
#pragma once

#include "backends/pjrt/hlo/builder.h"

namespace markstep::pjrt {

// A value, or a number that takes the dtype of its neighbour.
struct HloOrNumber {
  HloOrNumber(Hlo value) : value(std::move(value)) {}  // NOLINT(*-explicit-*)
  HloOrNumber(double number) : number(number) {}       // NOLINT(*-explicit-*)
  // NOLINTNEXTLINE(*-explicit-*)
  HloOrNumber(std::integral auto number) : number(static_cast<double>(number)) {}

  Hlo value;
  double number = 0;
};

Hlo unary(std::string_view name, const Hlo& x);
Hlo binary(std::string_view name, const HloOrNumber& a, const HloOrNumber& b);
// The direction is EQ, NE, LT or LE.
Hlo compare(std::string_view direction, const HloOrNumber& a, const HloOrNumber& b);
Hlo select(const Hlo& condition, const HloOrNumber& a, const HloOrNumber& b);
Hlo convert(const Hlo& x, DType dtype);
// Converts a float to a dtype that is no wider, and rounds it for certain. XLA drops a `convert`
// that a later one undoes, and keeps a bfloat16 op's result in float32 where that saves work.
Hlo rounded_to(const Hlo& x, DType dtype);
inline Hlo real(const Hlo& z) { return z.builder->op("real", {z}, {real_dtype(z.dtype), z.shape}); }
inline Hlo imag(const Hlo& z) { return z.builder->op("imag", {z}, {real_dtype(z.dtype), z.shape}); }
Hlo make_complex(const HloOrNumber& real_part, const HloOrNumber& imaginary_part);
// Reads the same bits as another dtype of the same width.
inline Hlo bitcast(const Hlo& x, DType dtype) {
  return x.builder->op("bitcast_convert", {x}, {dtype, x.shape});
}

inline Hlo operator+(const HloOrNumber& a, const HloOrNumber& b) { return binary("add", a, b); }
inline Hlo operator-(const HloOrNumber& a, const HloOrNumber& b) {
  return binary("subtract", a, b);
}
inline Hlo operator*(const HloOrNumber& a, const HloOrNumber& b) {
  return binary("multiply", a, b);
}
inline Hlo operator/(const HloOrNumber& a, const HloOrNumber& b) { return binary("divide", a, b); }
inline Hlo operator&(const HloOrNumber& a, const HloOrNumber& b) { return binary("and", a, b); }
inline Hlo operator|(const HloOrNumber& a, const HloOrNumber& b) { return binary("or", a, b); }
inline Hlo operator^(const HloOrNumber& a, const HloOrNumber& b) { return binary("xor", a, b); }
inline Hlo operator>>(const HloOrNumber& a, const HloOrNumber& b) {
  return binary("shift_right_logical", a, b);
}
inline Hlo operator<<(const HloOrNumber& a, const HloOrNumber& b) {
  return binary("shift_left", a, b);
}
inline Hlo larger(const HloOrNumber& a, const HloOrNumber& b) { return binary("maximum", a, b); }
inline Hlo smaller(const HloOrNumber& a, const HloOrNumber& b) { return binary("minimum", a, b); }

inline Hlo operator<(const HloOrNumber& a, const HloOrNumber& b) { return compare("LT", a, b); }
inline Hlo operator<=(const HloOrNumber& a, const HloOrNumber& b) { return compare("LE", a, b); }
inline Hlo is_equal(const HloOrNumber& a, const HloOrNumber& b) { return compare("EQ", a, b); }
inline Hlo is_nan(const Hlo& x) { return compare("NE", x, x); }
inline Hlo is_within(const Hlo& index, int64_t limit) { return (0 <= index) & (index < limit); }

// XLA may compute a product once for each of its uses, and fuse only some of those into
// multiply-adds. The uses then see different values: `x - max(x)` can be far above 0. No compiler
// fuses across this selection, so every use sees the same rounded product.
Hlo rounded_product(const HloOrNumber& a, const HloOrNumber& b);

inline Hlo exp(const Hlo& x) { return unary("exponential", x); }
inline Hlo tanh(const Hlo& x) { return unary("tanh", x); }
inline Hlo sigmoid(const Hlo& x) { return unary("logistic", x); }

}  // namespace markstep::pjrt
