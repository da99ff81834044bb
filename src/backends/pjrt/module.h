// A stage's work on the device, as a StableHLO module.
//
// Its parameters are the stage's imports, then a vector of scalars for each dtype, so that a step
// with thousands of scalars still makes a transfer or two. Its results are the exports, then a
// vector with what each index check has found.
#pragma once

#include <string>

#include "backends/pjrt/passes/stages.h"

namespace markstep::pjrt {

struct Module {
  struct Scalars {
    DType dtype;
    std::vector<int32_t> indices = {};  // Among the job's.
  };
  // An output that may take its old value's memory. If a check that comes before it fails, the
  // program leaves the old value there.
  struct Donation {
    size_t output, parameter, result;
  };

  std::string text;
  std::vector<Scalars> scalars;
  std::vector<NodeId> checks;
  std::vector<Donation> donations;
  std::vector<Type> results;
};

Module write_module(const Graph& graph, const Stage& stage, std::string_view precision);

}  // namespace markstep::pjrt
