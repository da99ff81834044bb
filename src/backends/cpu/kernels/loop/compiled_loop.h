// Runs a loop as machine code. Values stay in registers, and arithmetic overlaps the wait for
// memory, which an interpreter's passes over a tile cannot do.
//
// Machine code wants the elements of a row to be adjacent, or all the same one. Any other operand
// is *staged*: copied to a tile in L1, a few rows at a time. Narrow rows would leave lanes empty,
// so the machine code gets a *group* of them, joined end to end, as one row.
#pragma once

#include <optional>

#include "backends/cpu/jit/routine.h"
#include "backends/cpu/kernels/loop/tiling.h"

namespace markstep::kernels {

class CompiledLoop {
 public:
  // Empty if the spec, the instruction set or the system allows no machine code. The spec must have
  // its blocks.
  static std::optional<CompiledLoop> make(const LoopSpec& spec, const Space& space);

  void run(Addresses operands, const Totals* totals, const Rectangle& area, Scratch& scratch) const;

 private:
  class Pass;

  CompiledLoop(const LoopSpec& spec, const Space& space);

  bool joins_rows() const { return group_rows_ > 1; }
  jit::Access access_of(const Space::Addressing& operand) const;
  Tiling tiling_for(const Rectangle& area) const;

  const Space& space_;
  std::shared_ptr<const jit::Routine> routine_;
  int64_t group_rows_ = 1;
  bool runs_whole_rows_;
  // Whether a reduction takes a tile as one run of elements, and not row by row.
  bool reduces_flat_tiles_ = false;
  bool has_staged_ = false, has_transposed_ = false;
};

}  // namespace markstep::kernels
