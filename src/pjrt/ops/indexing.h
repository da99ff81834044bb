#pragma once

#include "graph/ops/indexing.h"
#include "pjrt/hlo/builder.h"

namespace markstep::pjrt {

// A program cannot raise, so it hands this scalar to the host: the first index that breaks the
// rule, or `rule.allowed` if none does.
Hlo first_offender(const CheckIndices& rule, const Hlo& indices);

}  // namespace markstep::pjrt
