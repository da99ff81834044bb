// Conversions between dtypes, and between values and their bits in memory.
#include "backends/cpu/jit/value.h"
#include "backends/cpu/kernels/api/float_to_integer.h"
#include "backends/cpu/kernels/api/math_formulas.h"

namespace markstep::jit {
namespace {

using enum DType;

// Wraps 32-bit lanes around to an integer dtype of at most that width, and extends them to 64 bits.
Value from_words(Term words, DType dtype) {
  const auto spare = static_cast<int>(32 - 8 * size_of(dtype));
  if (is_unsigned(dtype)) {
    if (spare > 0) words = words & Term::of_bits(static_cast<int32_t>(UINT32_MAX >> spare));
    return {dtype, joined(words, 0.0F)};
  }
  if (spare > 0) words = (words << spare) >> spare;
  return {dtype, joined(words, words >> 31)};
}

Value from_int64(const Parts& parts, DType dtype) {
  return size_of(dtype) == 8 ? Value{dtype, parts} : from_words(low_words(parts), dtype);
}

Parts on_both_parts(Opcode opcode, Lane lane, const Parts& parts) {
  return {record(opcode, lane, {parts[0]}), record(opcode, lane, {parts[1]})};
}

Parts widened(Term floats) {
  return {record({.opcode = Opcode::kWiden, .lane = Lane::kF32, .part = 0}, {floats}),
          record({.opcode = Opcode::kWiden, .lane = Lane::kF32, .part = 1}, {floats})};
}

std::optional<Term> as_float32(const Value& value, Int64Support support) {
  const auto& [dtype, parts, condition] = value;
  if (kernels::held_as_float(dtype)) return parts[0];
  if (dtype == kF64) return record(Opcode::kNarrow, Lane::kF64, {parts[0], parts[1]});
  if (dtype == kI32 || size_of(dtype) < 4)
    return record(Opcode::kToFloat, Lane::kI32, {low_words(parts)});
  if (dtype == kU64 || support == Int64Support::kBasic) return std::nullopt;
  return record(Opcode::kNarrow, Lane::kI64, {parts[0], parts[1]});
}

std::optional<Value> as_float64(const Value& value, Int64Support support) {
  if (kernels::held_as_float(value.dtype)) return Value{kF64, widened(value.parts[0])};
  if (value.dtype == kU64 || support == Int64Support::kBasic) return std::nullopt;
  return Value{kF64, on_both_parts(Opcode::kToFloat, Lane::kI64, value.parts)};
}

std::optional<Value> as_integer(const Value& value, DType dtype, Int64Support support) {
  if (is_integer(value.dtype)) return from_int64(value.parts, dtype);
  if (value.dtype == kBool)
    return Value{dtype, joined(select(value.is_nonzero(), Term::of_bits(1), 0.0F), 0.0F)};
  if (kernels::kFloatToIntegerSaturates && is_unsigned(dtype) && dtype != kU8) return std::nullopt;
  const bool is_float32 = value.dtype != kF64;
  // PyTorch converts to the other dtypes by way of int64, which matters for a number out of range.
  if (dtype == kI8 || dtype == kI16 || dtype == kI32 || dtype == kU16) {
    if (!is_float32) return std::nullopt;
    return from_words(record(Opcode::kToInteger, Lane::kF32, {value.parts[0]}), dtype);
  }
  if (dtype == kU64 || support == Int64Support::kBasic) return std::nullopt;
  const Parts doubles = is_float32 ? widened(value.parts[0]) : value.parts;
  return from_int64(on_both_parts(Opcode::kToInteger, Lane::kF64, doubles), dtype);
}

std::optional<Value> cast_complex(const Value& value, DType dtype, Int64Support support) {
  if (value.dtype == kC128 || dtype == kBool) return std::nullopt;
  if (dtype == kC64) return Value{dtype, value.parts};
  return is_complex(dtype) ? std::nullopt : cast({kF32, {low_words(value.parts)}}, dtype, support);
}

}  // namespace

Condition compare_wide(Lane lane, Comparison comparison, const Parts& a, const Parts& b) {
  const auto holds = [&](int part) {
    return select({lane, comparison, a[part], b[part]}, Term::of_bits(-1), 0.0F);
  };
  return {Lane::kI32, Comparison::kGreater, 0.0F, low_words({holds(0), holds(1)})};
}

Condition Value::is_nonzero() const {
  if (condition) return *condition;
  if (kernels::held_as_float(dtype)) return {Lane::kF32, Comparison::kNotEqual, parts[0], 0.0F};
  return compare_wide(dtype == kF64 ? Lane::kF64 : Lane::kI64, Comparison::kNotEqual, parts, {});
}

std::optional<Value> cast(const Value& value, DType dtype, Int64Support support) {
  if (dtype == value.dtype) return value;
  if (is_complex(value.dtype)) return cast_complex(value, dtype, support);
  if (dtype == kBool) return Value::boolean(value.is_nonzero());
  if (is_integer(dtype)) return as_integer(value, dtype, support);
  if (dtype == kF64) return as_float64(value, support);
  // Whether float64 rounds once or twice on its way to 16 bits depends on PyTorch's version.
  if (dtype == kC32 || dtype == kC128 || (value.dtype == kF64 && is_16_bit_float(dtype)))
    return std::nullopt;
  const std::optional<Term> number = as_float32(value, support);
  if (!number) return std::nullopt;
  if (dtype == kC64) return Value{dtype, joined(*number, 0.0F)};
  if (dtype == kF32 || value.dtype == kBool) return Value{dtype, {*number}, value.condition};
  return Value{dtype,
               {dtype == kBF16 ? kernels::math::round_to_bf16(*number)
                               : kernels::math::round_to_f16(*number)}};
}

Value decode(const Parts& stored, DType dtype) {
  using kernels::math::unpack_f16;
  const Term bits = stored[0];
  if (dtype == kBool)
    return Value::boolean({Lane::kI32, Comparison::kGreater, bits & Term::of_bits(0xff), 0.0F});
  if (dtype == kBF16) return {dtype, {bits << 16}};
  if (dtype == kF16) return {dtype, {unpack_f16(bits)}};
  if (dtype == kC32) return {dtype, joined(unpack_f16(bits), unpack_f16(bits >> 16))};
  return is_integer(dtype) && size_of(dtype) < 8 ? from_words(bits, dtype) : Value{dtype, stored};
}

Parts encode(const Value& value) {
  using kernels::math::pack_f16;
  const auto& [dtype, parts, condition] = value;
  if (dtype == kBool) return {select(value.is_nonzero(), Term::of_bits(1), 0.0F)};
  // A cast has rounded the value already.
  if (dtype == kBF16) return {parts[0] >> 16};
  if (dtype == kF16) return {pack_f16(parts[0])};
  if (dtype == kC32) {
    const Term real = pack_f16(low_words(parts)) & Term::of_bits(0xffff);
    return {real | (pack_f16(high_words(parts)) << 16)};
  }
  return is_integer(dtype) && size_of(dtype) < 8 ? Parts{low_words(parts)} : parts;
}

}  // namespace markstep::jit
