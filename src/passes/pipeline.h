// Runs a back end's passes in order, and can time, skip, print or verify each one by name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "passes/plan.h"

namespace markstep {

struct Pass {
  std::string_view name;
  void (*run)(Plan& plan);
  // What must still be done when the pass is skipped, if anything.
  void (*instead)(Plan& plan) = nullptr;
};

struct PipelineOptions {
  // Names of passes, separated by commas, or "all". A pass of another back end may be named too.
  std::string skip = {}, dump = {};
  bool verify = false;
  std::string_view last_pass = {};  // For a test that looks at an unfinished plan.

  static PipelineOptions from_environment();
};

// Each back end defines one as a constant, which makes the names of its passes known.
class Pipeline {
 public:
  Pipeline(std::initializer_list<Pass> passes);

  Plan run(Plan plan, const PipelineOptions& options) const;
  Plan run(Graph graph, const Target& target, const PipelineOptions& options) const {
    return run({std::move(graph), target}, options);
  }

 private:
  std::vector<Pass> passes_;
};

}  // namespace markstep
