#pragma once

#include <span>
#include <string>
#include <string_view>

#include "compiler/plan.h"

namespace markstep {

struct Pass {
  std::string_view name;
  void (*run)(Plan& plan);
  // What must still be done when the pass is switched off, if anything.
  void (*instead)(Plan& plan) = nullptr;
};

struct PipelineOptions {
  // Names of passes, separated by commas, or "all".
  std::string skip = {}, dump = {};
  bool verify = false;
  Target target = {};

  static PipelineOptions from_switches();
};

void run_passes(Plan& plan, std::span<const Pass> passes, const PipelineOptions& options);
Plan run_pipeline(const Graph& graph, std::span<const Pass> passes, const PipelineOptions& options);

}  // namespace markstep
