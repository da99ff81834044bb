// Groups nodes into kernels, so that values pass between them in the cache and not through memory.
//
// Each node gets a stage. It shares its inputs' stage if it can run in their loop, and otherwise
// takes the next. Only nodes of one stage share a kernel, so no two kernels can wait for each
// other. A kernel is a loop, or a core: one node that has a kernel of its own. A matmul or a
// convolution may take the loop after it as its epilogue, and the loops before it as its prologues.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

void fuse(Plan& plan);

// A kernel for each node.
void fuse_nothing(Plan& plan);

}  // namespace markstep::cpu
