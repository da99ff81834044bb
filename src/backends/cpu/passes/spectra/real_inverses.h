// Halves the work in the gradient of `rfft`. Autograd pads the half spectrum with zeros, takes the
// complex inverse and keeps its real part:
//
//   real(inverse(pad(half)))  ->  to_real(half * weights)
#pragma once

#include "ir/graph.h"

namespace markstep::cpu::spectra {

Graph with_real_inverses(const Graph& graph);

}  // namespace markstep::cpu::spectra
