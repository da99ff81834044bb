// Fused elementwise work and its reductions, as one pass over an iteration space.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/cpu/kernels/api/partitioner.h"
#include "support/dtype.h"
#include "support/function.h"

namespace markstep::kernels {

// A kernel's operands in memory.
using Addresses = std::byte* const*;

// A matrix cut into a grid. Each list has the edges, from 0 to the size.
struct Blocks {
  Sizes rows, columns;

  int64_t row_count() const { return std::ssize(rows) - 1; }
  int64_t column_count() const { return std::ssize(columns) - 1; }
  int64_t count() const { return row_count() * column_count(); }
};

// The dtype in which a loop holds and computes on elements. A boolean is held as 0 or 1.
constexpr DType held_dtype(DType dtype) {
  if (dtype == DType::kBool) return DType::kF32;
  return is_integer(dtype) && dtype != DType::kU64 ? DType::kI64 : opmath_dtype(dtype);
}

struct LoopSpec {
  // An operand in memory. Its strides count elements.
  struct Array {
    DType dtype;
    Sizes strides;
  };
  struct Value {
    enum class Kind : uint8_t { kLoad, kApply, kCast };
    Kind kind;
    // A function is computed in the held dtype. Only a cast rounds or wraps to a narrower one.
    DType dtype;
    // A load's one argument is an operand. Other arguments are earlier values.
    c10::SmallVector<int, 3> arguments;
    Function function = {};

    bool operator==(const Value&) const = default;
  };
  struct Result {
    enum class Kind : uint8_t { kStore, kSum, kMoments };
    Kind kind;
    // A stored value must not be a load, and must not be stored twice.
    int value;
    // The operand is dense, with stride 0 on any reduced axes. Moments write the mean to it, and
    // the variance to the next operand.
    int operand;
    // A load whose memory this store may share, or -1.
    int overwrites = -1;
  };

  // It has at least two axes. The last is the columns, and all others together are the rows.
  Sizes shape;
  std::vector<Array> operands = {};
  std::vector<Value> values = {};
  std::vector<Result> results = {};
  // If this is empty, the loop cuts its own work into blocks for `threads` threads.
  Blocks blocks = {};
  int threads = 1;
  bool allows_machine_code = true;
};

class Loop {
 public:
  virtual ~Loop() = default;

  virtual void run(Addresses operands, ThreadPool& workers) const = 0;

  // These run the loop a block at a time, as another kernel's epilogue. Each block reduces into its
  // own share of `partials`, and `finish` adds the shares up in a fixed order, in tasks of its own.
  virtual int64_t block_count() const = 0;
  virtual int64_t partial_count() const = 0;
  virtual void run_block(Addresses operands, double* partials, int64_t block,
                         Scratch& scratch) const = 0;
  virtual void finish(Addresses operands, double* partials, ThreadPool& workers) const = 0;

  // Runs whole rows of a loop that has no reductions, as another kernel's prologue.
  virtual void run_rows(Addresses operands, int64_t first, int64_t last,
                        Scratch& scratch) const = 0;
};

}  // namespace markstep::kernels
