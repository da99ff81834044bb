#pragma once

#include <string>
#include <vector>

#include "backends/cpu/kernels/api/kernels.h"

namespace markstep::cpu {

// Those that this CPU runs, the best last.
std::vector<std::string> supported_instruction_sets();

// Loads the kernels that were built under this name. The CPU must be able to run them.
kernels::Kernels load_kernels(const std::string& instruction_set);

// The best that MARKSTEP_ISA allows.
const kernels::Kernels& chosen_kernels();

}  // namespace markstep::cpu
