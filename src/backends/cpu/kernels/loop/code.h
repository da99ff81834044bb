// A loop's values, compiled to the interpreter's instructions. They share as few tiles as they can,
// so that all tiles stay in L1.
#pragma once

#include <array>
#include <vector>

#include "backends/cpu/kernels/api/loop.h"
#include "backends/cpu/kernels/loop/registers.h"

namespace markstep::kernels {

// Registers are numbered as the spec's values; several may take turns on one tile.
struct Code {
  struct Load {
    int value, operand, tile;
    Transfer gather;
  };
  struct Operation {
    Instruction instruction;
    int value, tile;
    std::array<int, 3> arguments;
    // The operand that it may write straight into, or -1.
    int operand;
  };
  struct Store {
    int value, operand;
    Transfer scatter;
  };

  explicit Code(const LoopSpec& spec);

  std::vector<Load> loads;
  std::vector<Operation> operations;
  std::vector<Store> stores;
  int value_count = 0, tile_count = 0;
  int64_t element_bytes = 4;
};

}  // namespace markstep::kernels
