#include "cpu/planner.h"

#include <algorithm>

#include "cpu/backend.h"
#include "cpu/pair.h"
#include "support/metrics.h"

namespace markstep::cpu {
namespace {

constexpr size_t kMostPrecedents = 64, kMostPrecedentNodes = 60'000;

// From `first` up to `last`, which is left out.
void run_between(Plan& plan, std::string_view first, std::string_view last,
                 const PipelineOptions& options) {
  const auto at = [](std::string_view name) {
    return std::ranges::find(passes(), name, &Pass::name);
  };
  run_passes(plan, {at(first), at(last)}, options);
}

}  // namespace

Plan Planner::plan(const Graph& graph, const PipelineOptions& options) {
  static Counter& reuses = counter("PlanReuse");
  if (!options.skip.empty() || !options.dump.empty()) return run_pipeline(graph, passes(), options);
  Outline outline(graph);
  auto known = std::ranges::find_if(precedents_, [&](const Precedent& each) {
    return each.target == options.target && each.outline == outline;
  });
  std::optional<Graph> resized;
  if (known != precedents_.end()) {
    precedents_.splice(precedents_.begin(), precedents_, known);
    resized = known->outline.resized(known->rewritten, outline);
  }
  const bool is_known = resized && pairs_hold(*resized, options.target);
  Plan plan{is_known ? std::move(*resized) : Graph(graph), options.target};
  Graph rewritten;
  if (!is_known) {
    run_between(plan, "simplify", "layout", options);
    rewritten = plan.graph;
  }
  run_between(plan, "layout", "fuse", options);
  if (is_known && known->grouping.apply(plan)) {
    reuses.add();
  } else {
    run_between(plan, "fuse", "memory", options);
    if (is_known) {
      known->grouping = Grouping(plan);
    } else {
      remember({std::move(outline), options.target, std::move(rewritten), Grouping(plan)});
    }
  }
  run_between(plan, "memory", "", options);
  return plan;
}

void Planner::remember(Precedent precedent) {
  precedents_.push_front(std::move(precedent));
  size_t count = 0, nodes = 0;
  precedents_.remove_if([&](const Precedent& each) {
    nodes += each.rewritten.node_count();
    return ++count > kMostPrecedents || nodes > kMostPrecedentNodes;
  });
}

}  // namespace markstep::cpu
