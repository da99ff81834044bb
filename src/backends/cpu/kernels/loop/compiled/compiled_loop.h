// Runs a loop as machine code. Values stay in registers, and arithmetic overlaps the wait for
// memory, which an interpreter's passes over a tile cannot do.
#pragma once

#include "backends/cpu/kernels/loop/compiled/routine.h"
#include "backends/cpu/kernels/loop/space.h"

namespace markstep::kernels::compiled {

class CompiledLoop {
 public:
  // Null where only the interpreter can run it.
  static std::unique_ptr<CompiledLoop> make(const LoopSpec& spec, const Space& space);

  // Runs the area's columns that fill whole vectors, and returns the rest.
  Rectangle run(Addresses operands, const Totals* totals, const Rectangle& area,
                Scratch& scratch) const;

 private:
  CompiledLoop(const Space& space, Translation& translation, Routine routine)
      : space_(space),
        operands_(std::move(translation.operands)),
        reduced_(std::move(translation.reduced)),
        routine_(std::move(routine)) {}

  const Space& space_;
  std::vector<int> operands_, reduced_;
  Routine routine_;
};

}  // namespace markstep::kernels::compiled
