#include "backends/pjrt/passes/pipeline.h"

#include "backends/pjrt/lowering.h"
#include "backends/pjrt/run/host_nodes.h"
#include "passes/legalise.h"
#include "passes/pipeline.h"
#include "passes/simplify.h"

namespace markstep::pjrt {
namespace {

const Pipeline kPipeline = {
    {"legalise", legalise, legalise},
    {"simplify", simplify},
};

Support support(const Op& op, InputTypes inputs, const Target& /*target*/) {
  return runs_on_host(op) ? Support::kOnHost : Lowerings::support(op, inputs);
}

}  // namespace

Graph run_passes(Graph graph) {
  return kPipeline.run(std::move(graph), {support}, PipelineOptions::from_environment()).graph;
}

}  // namespace markstep::pjrt
