#include "backends/cpu/kernels/loop/instructions/maps.h"
#include "support/error.h"

namespace markstep::kernels {

Instruction apply_instruction(Function function, DType dtype) {
  const DType held = held_dtype(dtype);
  const Instruction found = is_floating(held)  ? float_instruction(function, held)
                            : is_complex(held) ? complex_instruction(function, held)
                                               : integer_instruction(function, held);
  MS_INVARIANT(found != nullptr, "there is no {} of {}", function, dtype);
  return found;
}

}  // namespace markstep::kernels
