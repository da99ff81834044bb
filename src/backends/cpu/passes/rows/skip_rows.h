// Lets the matmuls of a forward pass leave out the rows that cannot affect a result: padding, and
// positions whose labels are ignored.
//
// The pass works out those rows from the labels and the masks, as an expression that the program
// computes before its first matmul. So a new mask compiles nothing. A matmul gives zeros for such a
// row, and all other ops run on every row as usual. The backward pass needs none of this, since a
// matmul finds rows of zeros by itself.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

void skip_rows(Plan& plan);

}  // namespace markstep::cpu
