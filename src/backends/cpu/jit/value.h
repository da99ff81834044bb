// The values of a loop as terms, with the functions and casts on them. Each gives exactly what the
// interpreter's instruction gives, except that one NaN may stand for another.
#pragma once

#include <optional>
#include <span>

#include "backends/cpu/jit/term.h"

namespace markstep::jit {

// The vectors that hold elements of this many bytes.
constexpr int part_count(int64_t element_bytes) {
  return element_bytes <= 4 ? 1 : static_cast<int>(element_bytes / 4);
}

using Parts = std::array<Term, 4>;

struct Value {
  DType dtype;
  Parts parts;  // In the held dtype.
  // A boolean may also have the comparison that gave it. If only that is used, the steps of the
  // number are dropped later.
  std::optional<Condition> condition = {};

  static Value boolean(const Condition& condition) {
    return {DType::kBool, {select(condition, 1.0F, 0.0F)}, condition};
  }

  int held_parts() const { return part_count(kernels::held_bytes(dtype)); }
  // A condition on 32-bit lanes. The value must be real.
  Condition is_nonzero() const;
};

// Whether the emitter has the steps that multiply int64, and convert it to and from floats.
enum class Int64Support : uint8_t { kBasic, kFull };

// These two are empty for what only a call of the interpreter's instruction can do.
std::optional<Value> apply(Function function, DType dtype, std::span<const Value> arguments,
                           Int64Support support);
std::optional<Value> cast(const Value& value, DType dtype, Int64Support support);

// These convert between a value and the bits of its elements in memory.
Value decode(const Parts& stored, DType dtype);
Parts encode(const Value& value);

// Makes the comparison on both parts of two values of a 64-bit type, and joins the results.
Condition compare_wide(Lane lane, Comparison comparison, const Parts& a, const Parts& b);

// The parts of a value of 64 bits an element, from the low and the high 32 bits of each.
inline Parts joined(Term low, Term high) {
  return {interleave(low, high, 0), interleave(low, high, 1)};
}
inline Term low_words(const Parts& wide) { return deinterleave(wide[0], wide[1], 0); }
inline Term high_words(const Parts& wide) { return deinterleave(wide[0], wide[1], 1); }

}  // namespace markstep::jit
