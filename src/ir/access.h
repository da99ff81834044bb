#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "ir/type.h"

namespace markstep {

using ValueId = uint32_t;
using NodeId = uint32_t;
inline constexpr ValueId kNoValue = std::numeric_limits<ValueId>::max();

// Where a value's elements lie within `root`, the computed value that it is a view of.
struct Access {
  // Moves the start by `stride` times a scalar that is known only at run time.
  struct Shift {
    ValueId count;
    int64_t stride;
    bool operator==(const Shift&) const = default;
  };

  ValueId root = kNoValue;
  Dims strides = {};
  std::vector<Shift> shifts = {};
  bool is_rematerialized = false;  // Whether it passes through a `Rematerialize`.

  bool operator==(const Access&) const = default;
};

}  // namespace markstep
