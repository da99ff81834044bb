// Groups nodes into steps, so that values pass between them in the cache and not through memory.
//
// Each node gets a stage: that of its inputs where it can run in their loop, else one more. Only
// nodes of one stage share a step, so steps cannot wait for each other. A step is a loop, or a
// single other node; a product may take the loop after it as its epilogue, and those before as
// its prologues.
#pragma once

#include "compiler/plan.h"

namespace markstep::cpu {

void fuse(Plan& plan);

// A step for each node.
void fuse_nothing(Plan& plan);

// Finds what the steps read, write and may overwrite.
void finish_steps(Plan& plan);

}  // namespace markstep::cpu
