#pragma once

#include <string>

#include "cpu/backend.h"
#include "graph/ops/convolution.h"
#include "graph/ops/indexing.h"
#include "graph/ops/matmul.h"
#include "graph/ops/movement.h"
#include "graph/ops/reductions.h"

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
    const std::span<const Pass> all = cpu::passes();
    const auto count = std::ranges::find(all, last_pass, &Pass::name) - all.begin() + 1;
    return run_pipeline(graph, all.first(count),
                        {.skip = skipped, .verify = true, .target = {threads}});
  }

  Graph graph;
  int threads = 1;

 private:
  int32_t inputs_ = 0;
};

inline Value convolve(Value image, Value filter) {
  const Window window{filter.shape()[2], 1, filter.shape()[2] / 2};
  return emit(Convolution{{window, window}}, {image, filter});
}

}  // namespace markstep::test
