#pragma once

#include "passes/plan.h"

namespace markstep {

// Rewrites that suit any back end and change no bits. Equal expressions are not merged: one that is
// computed again fuses into its reader, where a shared one would have to be stored.
void simplify(Plan& plan);

}  // namespace markstep
