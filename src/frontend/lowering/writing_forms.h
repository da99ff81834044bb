// The in-place and `out=` overloads of an op, which write its results into their arguments. They
// run the functional op's lowering, so they record the same nodes as it does.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <map>

#include "frontend/lowering/call.h"

namespace markstep::frontend {

// The overloads of each ATen op, by a name such as "aten::add_".
using Overloads = std::multimap<std::string, c10::OperatorHandle>;
Overloads all_aten_overloads();

// The overloads that compute what `functional` does, and that the device has to implement.
std::vector<c10::OperatorHandle> writing_forms_of(const c10::OperatorHandle& functional,
                                                  const Overloads& overloads);

// Makes a lowering that gives new values serve `op`, by writing them into the arguments that `op`
// returns. If `op` returns no argument, the lowering stays as it is.
Lowering writing_results(const c10::OperatorHandle& op, const Overloads& overloads,
                         Lowering lowering);

}  // namespace markstep::frontend
