#pragma once

#include "backends/pjrt/hlo/builder.h"

namespace markstep::pjrt {

// A predicate with the same bits as the native back end's `Bernoulli`.
Hlo draw_bernoulli(const Hlo& key, const Hlo& chance, const Dims& shape);

}  // namespace markstep::pjrt
