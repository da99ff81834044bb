// Runs a loop's code over a rectangle of its iteration space, a tile at a time.
//
// A tile is a few rows laid end to end, so every instruction is a flat loop however narrow the rows
// are. Dense operands are used where they lie; others are gathered into a register first.
#pragma once

#include <vector>

#include "backends/cpu/kernels/loop/code.h"
#include "backends/cpu/kernels/loop/space.h"

namespace markstep::kernels {

class Interpreter {
 public:
  Interpreter(const LoopSpec& spec, const Space& space);

  void run(Addresses operands, const Totals* totals, const Rectangle& area, Scratch& scratch) const;

 private:
  class Pass;

  const Space& space_;
  Code code_;
  bool has_transposed_ = false, rows_join_ = true;
};

}  // namespace markstep::kernels
