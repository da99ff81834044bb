// Runs the passes. A known graph at a new size keeps its rewrites, its fused steps and their order;
// only its types, strides and memory offsets are found anew.
#pragma once

#include <list>

#include "compiler/pipeline.h"
#include "cpu/grouping.h"
#include "cpu/outline.h"

namespace markstep::cpu {

class Planner {
 public:
  Plan plan(const Graph& graph, const PipelineOptions& options);

 private:
  struct Precedent {
    Outline outline;
    Target target;
    Graph rewritten;
    Grouping grouping;
  };

  void remember(Precedent precedent);

  std::list<Precedent> precedents_;  // The most recent first.
};

}  // namespace markstep::cpu
