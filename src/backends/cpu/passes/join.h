// Concatenation without a copy: a loop whose result is only concatenated writes it in its place.
#pragma once

#include "passes/plan.h"

namespace markstep::cpu {

void join_in_place(Plan& plan);

}  // namespace markstep::cpu
