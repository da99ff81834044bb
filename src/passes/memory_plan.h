// Gives each value that a kernel writes an allocation: an output's buffer, or an offset in one
// arena.
//
// Training repeats one graph, so placing values once spares every later step its allocations and
// page faults. Values share memory only if their lifetimes do not overlap, or a kernel says that it
// can overwrite one with the other.
//
// Donated blocks of inputs count as more arena. They are used only after the last kernel that may
// fail, since undoing a failed step may read any input.
//
// An output takes the memory of the input that it replaces only after every kernel that could fail
// it has run, so a failure always leaves the old value whole.
#pragma once

#include "passes/plan.h"

namespace markstep {

void plan_memory(Plan& plan);

// Every value gets memory of its own.
void plan_memory_without_reuse(Plan& plan);

}  // namespace markstep
