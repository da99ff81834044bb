// Maxima and minima of few elements, for which a call to ATen would take longer than the work.
#pragma once

#include "backends/cpu/emit/implementation.h"

namespace markstep::cpu {

// Empty unless the input is small, and has a common dtype. With `gives_indices` there is one axis,
// and a second result. A NaN wins over any number, and the first of equal elements wins.
Kernel small_extremes_kernel(const Site& site, const Dims& axes, bool is_max, bool gives_indices);

}  // namespace markstep::cpu
