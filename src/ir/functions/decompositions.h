// The elementwise functions that StableHLO lacks, as expressions over those that it has.
//
// Each keeps its relative accuracy near its zeros, and overflows only where its result does. The
// operands are 32 or 64 bits wide: `legalise` widens 16-bit floats first.
#pragma once

#include "ir/ops/elementwise.h"

namespace markstep {

// Each gives no value for a function that it has no expression for.
Value decompose_real(Function function, const Values& in);
Value decompose_complex(Function function, Value z);

Value decomposed_erf(Value x);
Value decomposed_erfc(Value x);

}  // namespace markstep
