#pragma once

#include "backends/pjrt/plugin/executables.h"

namespace markstep::pjrt {

// `host_threads` are for the ATen nodes.
std::shared_ptr<const Program> make_program(Graph graph, const Accelerator& accelerator,
                                            Executables& executables, std::string_view precision,
                                            int host_threads);

}  // namespace markstep::pjrt
