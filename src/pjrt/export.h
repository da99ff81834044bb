#pragma once

#include <functional>
#include <span>
#include <string>

#include "graph/ops/sources.h"

namespace markstep::pjrt {

struct Exported {
  std::string text;
  // The graph's inputs that follow the arguments as parameters of `main`.
  std::vector<ValueId> other_inputs;
};

// A module that stands alone and computes `results` from `arguments`, which may be any values.
// Scalars become constants, booleans are predicates, and bad indices read as zeros.
Exported export_stablehlo(const Graph& graph, std::span<const ValueId> arguments,
                          std::span<const ValueId> results,
                          const std::function<Element(int32_t)>& scalar_at);

}  // namespace markstep::pjrt
