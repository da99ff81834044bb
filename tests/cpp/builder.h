#pragma once

#include <string>

#include "backends/cpu/backend.h"
#include "backends/cpu/target.h"
#include "ir/ops/convolution.h"
#include "ir/ops/indexing.h"
#include "ir/ops/matmul.h"
#include "ir/ops/movement.h"
#include "ir/ops/reductions.h"

namespace markstep::test {

class Builder {
 public:
  Value input(const Dims& shape, DType dtype = DType::kF32, Layout layout = {}) {
    return emit(graph, Input{inputs_++, {dtype, shape, layout}});
  }
  Value channels_last_input(const Dims& shape) {
    return input(shape, DType::kF32, Layout::channels_last(shape));
  }
  void output(Value value, int32_t replaces = -1) { graph.add_output({value.id(), replaces}); }

  // The plan after the named pass, verified after each.
  Plan compile(std::string_view last_pass = "memory", const std::string& skipped = "") const {
    Target target = cpu::host_target(threads);
    target.features = features;
    target.topology = topology;
    return cpu::pipeline().run(graph, target,
                               {.skip = skipped, .verify = true, .last_pass = last_pass});
  }

  Graph graph;
  int threads = 1;
  // These are made up, so that a plan does not depend on the host.
  Target::Features features;
  Topology topology;

 private:
  int32_t inputs_ = 0;
};

inline Value convolve(Value input, Value filter) {
  const Window window{filter.shape()[2], 1, filter.shape()[2] / 2};
  return emit(Convolution{{Windows{window, window}}}, {input, filter});
}

}  // namespace markstep::test
