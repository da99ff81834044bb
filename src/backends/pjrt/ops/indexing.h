#pragma once

#include "backends/pjrt/hlo/builder.h"
#include "ir/ops/indexing.h"

namespace markstep::pjrt {

// A program cannot raise, so it hands this scalar to the host: the first index that breaks the
// rule, or `rule.allowed` if none does.
Hlo first_offender(const CheckIndices& rule, const Hlo& indices);

}  // namespace markstep::pjrt
