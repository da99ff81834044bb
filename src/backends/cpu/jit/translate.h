#pragma once

#include "backends/cpu/jit/value.h"

namespace markstep::jit {

// All that a formula depends on. It reads no shape or stride from the spec.
struct Source {
  const kernels::LoopSpec& spec;
  std::span<const Access> accesses;  // Of each operand.
  // Finds what to call for a value that has no steps of its own.
  kernels::Instruction (*instruction_for)(const kernels::LoopSpec&,
                                          const kernels::LoopSpec::Value&);
};

// Every loop has a formula.
Formula translate(const Source& source, Int64Support support);

}  // namespace markstep::jit
