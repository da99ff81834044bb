// Computes only the frequencies that a model uses.
//
// A Fourier operator keeps a few frequencies of each spectrum, and pads them with zeros before it
// transforms back. Its gradient does the same. This pass finds which elements of a transform's
// input can be nonzero, and which of its results are read. Where those are few, matmuls with rows
// of the transform's matrix replace it, and the ops around it work on just those elements.
//
// The rounding differs from an FFT's. After an infinite input, so may the kind of a result that is
// not finite.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

void truncate_spectra(Plan& plan);

}  // namespace markstep::cpu
