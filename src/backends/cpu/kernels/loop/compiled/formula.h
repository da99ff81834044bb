// What a loop does to one vector of each row, as steps that are each one machine instruction.
#pragma once

#include <array>
#include <compare>
#include <optional>
#include <vector>

#include "backends/cpu/kernels/api/loop.h"

namespace markstep::kernels::compiled {

enum class Opcode : uint8_t {
  // These two stay in memory, and take no instruction.
  kConstant,
  kLoad,
  // Integers of 1 or 2 bytes, as their stream says.
  kLoadNarrow,
  kStore,
  kSqrt,
  kRound,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kLesser,  // Like the next, gives its second operand if either is NaN.
  kGreater,
  kAnd,
  kOr,
  kXor,
  kAddBits,
  kSubtractBits,
  kGreaterBits,
  kShiftLeft,
  kShiftRight,
  kCompare,
  kMulAdd,
  kSelect,
};

// These two are numbered as the instruction set numbers them.
enum class Rounding : uint8_t { kToNearest, kDown, kUp, kTowardsZero };
enum class Predicate : uint8_t {
  kEqual = 0,
  kLess = 1,
  kLessEqual = 2,
  kUnordered = 3,
  kNotEqual = 4
};

struct Formula {
  struct Step {
    Opcode opcode;
    std::array<int, 3> arguments = {-1, -1, -1};  // Earlier steps.
    uint32_t detail = 0;  // A constant's bits, a stream, a rounding or a predicate.

    auto operator<=>(const Step&) const = default;
  };
  // Memory that is read or written.
  struct Stream {
    uint8_t element_bytes;
    bool steps_along_row, steps_between_rows;
    bool is_in_far_memory;  // Or is small enough to stay in the cache.

    auto operator<=>(const Stream&) const = default;
  };

  std::vector<Step> steps;
  std::vector<Stream> streams;

  auto operator<=>(const Formula&) const = default;
};

// A loop's formula, and what its streams stand for.
struct Translation {
  static constexpr int kTile = -1;

  Formula formula;
  std::vector<int> operands;  // Of each stream; or `kTile`, for one that a reduction reads later.
  std::vector<int> reduced;   // The stream that each reduction reads.
};

// Empty if the loop has a dtype that is not held as float32, strided columns, or a function that
// is a library's.
std::optional<Translation> translate(const LoopSpec& spec);

}  // namespace markstep::kernels::compiled
