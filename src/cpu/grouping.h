#pragma once

#include "compiler/plan.h"

namespace markstep::cpu {

// Which nodes share a step, and the order of the steps.
class Grouping {
 public:
  explicit Grouping(const Plan& scheduled);

  // Gives these steps to a plan whose layouts are chosen. False if it has other nodes, or if a step
  // cannot run at its sizes.
  bool apply(Plan& plan) const;

 private:
  std::vector<uint64_t> structure_;
  std::vector<std::vector<NodeId>> steps_;
};

}  // namespace markstep::cpu
