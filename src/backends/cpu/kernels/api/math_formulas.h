// The functions behind the common activations. Sleef's, which PyTorch uses, are calls that take
// several times as long. These are inline, and within 3 units in the last place; `erf` is within
// 4e-7 of its own size. NaN passes through all of them.
//
// `V` is the kernels' `Lanes`, which computes, or the loop compiler's `Term`, which records.
#pragma once

#include <cstdint>

namespace markstep::kernels::math {

template <class V, class... Rest>
[[gnu::always_inline]] inline V polynomial(V x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return constant;
  } else {
    return mul_add(polynomial(x, rest...), x, constant);
  }
}

template <class V>
[[gnu::always_inline]] inline V negated(V x) {
  return x ^ V::of_bits(INT32_MIN);
}
template <class V>
[[gnu::always_inline]] inline V abs(V x) {
  return x & V::of_bits(INT32_MAX);
}
template <class V>
[[gnu::always_inline]] inline V with_sign(V magnitude, V x) {
  return magnitude | (x & V::of_bits(INT32_MIN));
}

// To the nearest bf16, and to the even one of two.
template <class V>
[[gnu::always_inline]] inline V round_to_bf16(V x) {
  const V raised = add_bits(add_bits(x, V::of_bits(0x7fff)), (x >> 16) & V::of_bits(1));
  return select(is_nan(x), V::of_bits(0x7fc00000), raised & V::of_bits(-0x10000));
}

// The least normal float16, and the least power of two that is too large for one.
inline constexpr float kLeastNormalF16 = 0x1p-14F, kPastF16 = 0x1p16F;
// The difference between the two exponents' biases, in the place of a float32's exponent.
inline constexpr int32_t kF16Rebias = (127 - 15) << 23;
// A float32 has this many more bits of fraction than a float16.
inline constexpr int kF16DroppedBits = 13;
inline constexpr int32_t kInfinityBits = 0x7f800000;

// To the nearest float16, and to the even one of two. The sum has no room for the dropped bits.
template <class V>
[[gnu::always_inline]] inline V round_to_f16(V x) {
  const V binade = clamp(x & V::of_bits(kInfinityBits), kLeastNormalF16, kPastF16);
  const V shifter = add_bits(binade, V::of_bits(kF16DroppedBits << 23));
  const V rounded = (abs(x) + shifter) - shifter;
  return with_sign(select(kPastF16 - 1 < rounded, V::of_bits(kInfinityBits), rounded), x);
}

// These two convert between a float16's bits, in the low half of a lane, and its value. The CPU's
// own instructions would change a signalling NaN, and a copy must keep every bit: quantised weights
// are stored in tensors that say float16.
template <class V>
[[gnu::always_inline]] inline V unpack_f16(V bits) {
  const V moved = (bits & V::of_bits(0x7fff)) << kF16DroppedBits;
  const V normal = add_bits(moved, V::of_bits(kF16Rebias));
  const V finite = select(normal < kLeastNormalF16, (normal + normal) - kLeastNormalF16, normal);
  return with_sign(select(normal < kPastF16, finite, moved | V::of_bits(kInfinityBits)),
                   bits << 16);
}

// `x` must be exactly a float16. The high half of the lane repeats the sign.
template <class V>
[[gnu::always_inline]] inline V pack_f16(V x) {
  const V size = abs(x);
  const V normal = select(size < kLeastNormalF16, (size + kLeastNormalF16) * 0.5F, size);
  const V moved = select(size < kPastF16, subtract_bits(normal, V::of_bits(kF16Rebias)), size);
  return with_sign((moved << (16 - kF16DroppedBits)) & V::of_bits(0x7fff0000), x) >> 16;
}

// e^x as fraction * 2^(exponent - 127). The exponent is an integer in the low bits.
template <class V>
struct Split {
  V fraction, exponent;
};

template <class V>
[[gnu::always_inline]] inline Split<V> split_exp(V x) {
  // Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias.
  constexpr float kRounder = 0x1.8p23F + 127;
  constexpr float kLn2High = 0.693359375F, kLn2Low = -2.12194440e-4F, kLog2E = 1.44269504F;
  const V rounded = mul_add(x, kLog2E, kRounder), power = rounded - kRounder;
  const V rest = mul_add(power, -kLn2Low, mul_add(power, -kLn2High, x));
  return {polynomial(rest, 1.0F, 1.0F, 0.49999994F, 0.166665196F, 0.0416683964F, 0.00836879667F,
                     0.00138144335F),
          rounded};
}

template <class V>
[[gnu::always_inline]] inline V power_of_two(V biased) {
  return biased << 23;
}

// e^x + `more`, where e^x is 0 below about 1e-38, and infinite above about 2e38.
template <class V>
[[gnu::always_inline]] inline V coarse_exp_plus(V x, V more) {
  const auto [fraction, exponent] = split_exp(clamp(x, -88, 89));
  return mul_add(fraction, power_of_two(exponent), more);
}

// Scales in two halves, to reach denormals and the largest floats.
template <class V>
[[gnu::always_inline]] inline V exp(V x) {
  constexpr float kUnderflows = -104;
  // A product that underflows is very slow on some CPUs, and masks make -infinity common.
  const auto is_zero = x < kUnderflows;
  const auto [fraction, exponent] = split_exp(clamp(select(is_zero, 0.0F, x), kUnderflows, 89));
  const V both = add_bits(exponent, V::of_bits(127)) & V::of_bits(0x3ff), half = both >> 1;
  const V partly = fraction * power_of_two(half);
  return select(is_zero, 0.0F, partly * power_of_two(subtract_bits(both, half)));
}

template <class V>
[[gnu::always_inline]] inline V sigmoid(V x) {
  return 1.0F / coarse_exp_plus<V>(negated(x), 1.0F);
}

template <class V>
[[gnu::always_inline]] inline V tanh(V x) {
  const V size = abs(x), square = x * x;
  const V series = polynomial(square, -0.333332837F, 0.133314908F, -0.0537434965F, 0.0206505861F,
                              -0.0057170447F);
  const V near = mul_add(size * square, series, size);
  const V far = 1.0F - 2.0F / coarse_exp_plus<V>(size + size, 1.0F);
  return with_sign(select(size < 0.625F, near, far), x);
}

// x times a ratio of polynomials in x², fitted for the least relative error. At the limit the ratio
// just passes 1, so every larger argument gives exactly 1.
template <class V>
[[gnu::always_inline]] inline V erf(V x) {
  constexpr float kLimit = 3.95F;
  const V held = clamp(x, -kLimit, kLimit), square = held * held;
  const V above = polynomial(square, 1.12837911F, 0.191550627F, 0.0528754927F, 0.00380817638F,
                             0.000284688285F, 2.02590832e-06F);
  const V below = polynomial(square, 1.0F, 0.503090024F, 0.114559762F, 0.0150551191F,
                             0.00117072975F, 3.78318327e-05F);
  return clamp(held * above / below, -1, 1);
}

}  // namespace markstep::kernels::math
