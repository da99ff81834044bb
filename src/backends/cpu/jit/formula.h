// What a loop does to one vector of elements, as steps that any SIMD instruction set can do.
//
// A vector has some number of 32-bit lanes, which the formula does not know, and each step makes
// one vector. A value whose elements have 8 or 16 bytes therefore takes two or four steps: its
// *parts*, which lie as they would in memory.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "backends/cpu/kernels/api/instruction.h"

namespace markstep::jit {

enum class Opcode : uint8_t {
  kConstant,  // `detail` has 64 bits, which repeat.
  // These move a part to or from the stream `detail`. An element of 1 or 2 bytes is the low end of
  // a lane, and a load leaves the lane's other bits undefined.
  kLoad,
  kStore,
  // A call of the instruction `detail` of `Formula::calls`. First each argument is passed in the
  // buffer `detail`, and afterwards the result is received from `kResultBuffer`.
  kPass,
  kCall,
  kReceive,
  kCopy,
  kSqrt,
  kRound,  // `detail` is a `Rounding`.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMulAdd,
  kLesser,  // Like the next, it gives NaN if its second argument is NaN.
  kGreater,
  kAnd,
  kOr,
  kXor,
  // For 32-bit lanes, the count is a constant from 1 to 31. For 64-bit lanes, any count past 63
  // shifts all bits out.
  kShiftLeft,
  kShiftRight,
  kShiftRightUnsigned,
  // The third argument where the first two satisfy the `Comparison` in `detail`, and elsewhere the
  // fourth. No step makes a mask, so instruction sets may keep masks where they like.
  kSelect,
  // Every other 32-bit lane of one argument and then of the other, starting at lane `part`.
  kDeinterleave,
  // The lanes of two arguments in turn. That makes two vectors, of which this is `part`.
  kInterleave,
  kShufflePairs,  // `detail` is a `PairOrder`.
  kWiden,         // Half of a vector of float32, chosen by `part`, as float64.
  kNarrow,        // Two vectors of the step's 64-bit type, as one of float32.
  kToFloat,       // Integers of the step's type, as floats of the same width.
  kToInteger      // The reverse, towards zero. Out of range, it gives what the CPU does.
};

// The type of a step's arguments. Bitwise steps and moves use `kI32`.
enum class Lane : uint8_t { kF32, kF64, kI32, kI64 };

enum class Rounding : uint8_t { kToNearest, kDown, kUp, kTowardsZero };
// Where the two lanes of each pair come from.
enum class PairOrder : uint8_t { kBothEven, kSwapped, kBothOdd };
// Integers have only the first two.
enum class Comparison : uint8_t { kEqual, kGreater, kGreaterEqual, kNotEqual, kUnordered };

// How often a step's result changes, and so how often it is computed.
enum class Level : uint8_t { kOnce, kEachRow, kEachElement };

// How a stream's address follows the loop. The elements of a row are adjacent, or all the same one.
enum class Access : uint8_t {
  kScalar,
  kPerRow,
  kPerColumn,  // Every row is the same.
  kTile,       // Every element is new, and is in the cache.
  kDense       // Every element is new, and is worth prefetching.
};

constexpr Level level_of(Access access) {
  return access == Access::kScalar   ? Level::kOnce
         : access == Access::kPerRow ? Level::kEachRow
                                     : Level::kEachElement;
}

inline constexpr int kNoStep = -1;
// A call's arguments take the buffers before this one.
inline constexpr int kResultBuffer = 3;

struct Step {
  Opcode opcode;
  Lane lane = Lane::kI32;
  std::array<int, 4> arguments = {kNoStep, kNoStep, kNoStep, kNoStep};  // Earlier steps.
  uint64_t detail = 0;
  uint8_t part = 0;
  uint8_t element_bytes = 0;  // Of a stream or a buffer.
  Level level = Level::kOnce;

  bool has_result() const {
    return opcode != Opcode::kStore && opcode != Opcode::kPass && opcode != Opcode::kCall;
  }
  auto operator<=>(const Step&) const = default;
};

// Memory that a formula reads or writes.
struct Stream {
  // In place of an operand: a tile of float32 that a reduction reads later.
  static constexpr int kForReduction = -1;

  int operand;
  Access access;
  bool is_written;
};

struct Formula {
  std::vector<Step> steps;
  std::vector<Stream> streams;
  std::vector<kernels::Instruction> calls;
  std::vector<int> reduced;  // The stream that each of the loop's reductions reads.

  // The first load or store of each stream that is worth prefetching, at the start of its vector.
  std::vector<Step> prefetched_transfers() const {
    std::vector<Step> transfers;
    std::vector<bool> is_taken(streams.size());
    for (const Step& step : steps) {
      if (step.opcode != Opcode::kLoad && step.opcode != Opcode::kStore) continue;
      if (streams[step.detail].access != Access::kDense || is_taken[step.detail]) continue;
      is_taken[step.detail] = true;
      transfers.emplace_back(step).part = 0;
    }
    return transfers;
  }
};

}  // namespace markstep::jit
