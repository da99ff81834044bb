#include "compiler/pipeline.h"

#include <algorithm>
#include <cstdio>
#include <sstream>

#include "support/metrics.h"
#include "support/switches.h"

namespace markstep {
namespace {

std::vector<std::string_view> chosen(const std::string& list, const Switch& source,
                                     std::span<const Pass> passes) {
  std::vector<std::string_view> known, names;
  for (const Pass& pass : passes) known.push_back(pass.name);
  if (list == "all") return known;
  std::istringstream stream(list);
  for (std::string name; std::getline(stream >> std::ws, name, ',');) {
    const auto found = std::ranges::find(known, name);
    if (found == known.end()) {
      fail(ErrorKind::kValue, text("{} names '{}', which is no pass. The passes are {}.",
                                   source.name, name, joined(known, ", ")));
    }
    names.push_back(*found);
  }
  return names;
}

}  // namespace

PipelineOptions PipelineOptions::from_switches() {
  return {switches::kSkip.value(), switches::kDump.value(), switches::kVerify.enabled()};
}

void run_passes(Plan& plan, std::span<const Pass> passes, const PipelineOptions& options) {
  const auto skipped = chosen(options.skip, switches::kSkip, passes);
  const auto dumped = chosen(options.dump, switches::kDump, passes);
  for (const Pass& pass : passes) {
    if (const auto run = std::ranges::count(skipped, pass.name) != 0 ? pass.instead : pass.run) {
      const Timed timed(metric(text("PassTime::{}", pass.name), Unit::kNanoseconds));
      run(plan);
    }
    if (std::ranges::count(dumped, pass.name) != 0) {
      std::fputs(text("== after {}\n{}", pass.name, plan).c_str(), stderr);
    }
    if (options.verify) verify(plan);
  }
}

Plan run_pipeline(const Graph& graph, std::span<const Pass> passes,
                  const PipelineOptions& options) {
  Plan plan{graph, options.target};
  run_passes(plan, passes, options);
  return plan;
}

}  // namespace markstep
