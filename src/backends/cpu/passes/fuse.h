// Groups nodes into kernels, so that values pass between them in the cache and not through memory.
//
// Each node gets a stage: that of its inputs where it can run in their loop, else one more. Only
// nodes of one stage share a kernel, so kernels cannot wait for each other. A kernel is a loop, or
// a single other node; a product may take the loop after it as its epilogue, and those before as
// its prologues.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

void fuse(Plan& plan);

// A kernel for each node.
void fuse_nothing(Plan& plan);

}  // namespace markstep::cpu
