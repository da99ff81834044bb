#pragma once

#include "ir/ops/elementwise.h"

namespace markstep::frontend {

// A matrix that was recorded as (logits - most) - log_total, with both the same along each row.
// Cross-entropy reads the logits in its place, both ways, so that it is never stored.
struct LogSoftmax {
  Value logits, most, log_total;

  static std::optional<LogSoftmax> match(Value result) {
    if (result.rank() != 2) return std::nullopt;
    const auto split = [&](Value value, Value& rest, Value& by_row) {
      Graph& graph = value.graph();
      const auto* apply = graph.op_of(value.id()).as<Apply>();
      if (apply == nullptr || apply->function != Function::kSub) return false;
      const auto inputs = graph.inputs(graph.producer(value.id()));
      rest = {graph, inputs[0]};
      by_row = {graph, inputs[1]};
      return rest.shape() == result.shape() && by_row.shape() == Dims{result.shape()[0], 1};
    };
    LogSoftmax found;
    if (!split(result, found.logits, found.log_total) ||
        !split(found.logits, found.logits, found.most))
      return std::nullopt;
    return found;
  }

  Value of(Value some_logits) const { return some_logits - most - log_total; }
};

}  // namespace markstep::frontend
