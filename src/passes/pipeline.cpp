#include "passes/pipeline.h"

#include <algorithm>
#include <cstdio>
#include <sstream>

#include "support/environment.h"
#include "support/metrics.h"

namespace markstep {
namespace {

// The passes of all back ends.
std::vector<std::string_view>& pass_names() {
  static auto* const kNames = new std::vector<std::string_view>;
  return *kNames;
}

std::vector<std::string_view> chosen(const std::string& list, const EnvironmentVariable& source) {
  const std::vector<std::string_view>& known = pass_names();
  std::vector<std::string_view> names;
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

PipelineOptions PipelineOptions::from_environment() {
  return {environment::kSkip.value(), environment::kDump.value(), environment::kVerify.enabled()};
}

Pipeline::Pipeline(std::initializer_list<Pass> passes) : passes_(passes) {
  for (const Pass& pass : passes) {
    if (std::ranges::count(pass_names(), pass.name) == 0) pass_names().push_back(pass.name);
  }
}

Plan Pipeline::run(Plan plan, const PipelineOptions& options) const {
  const auto skipped = chosen(options.skip, environment::kSkip);
  const auto dumped = chosen(options.dump, environment::kDump);
  for (const Pass& pass : passes_) {
    if (const auto run = std::ranges::count(skipped, pass.name) != 0 ? pass.instead : pass.run) {
      const Timed timed(metric(text("PassTime::{}", pass.name), Unit::kNanoseconds));
      run(plan);
    }
    if (std::ranges::count(dumped, pass.name) != 0) {
      std::fputs(text("== after {}\n{}", pass.name, plan).c_str(), stderr);
    }
    if (options.verify) verify(plan);
    if (pass.name == options.last_pass) break;
  }
  return plan;
}

}  // namespace markstep
