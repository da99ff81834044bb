// The nodes that followed a read in one step, up to the end of its backward pass.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/read_plan.h"
#include "runtime/trace.h"

namespace markstep {

// Where a trace stood when it was read.
struct ReadPoint {
  ValueId value;
  NodeId node_count;
  size_t scalar_count;
  int64_t activation_bytes;  // What an ordinary read would have stored for the backward pass.
};

class Forecast {
 public:
  // `work` is the trace's, and has grown since `read`. Empty unless what followed the read has
  // released most of the activations, as a backward pass does.
  static std::optional<Forecast> learn(const Trace& trace, const PendingWork& work,
                                       const ReadPoint& read);

  // The trace from its first node on. After the read it has no inputs.
  const Graph& graph() const { return graph_; }
  const NodeLocations& locations() const { return locations_; }
  // The value that is read, and then those that the rest of the step needs.
  const std::vector<ValueId>& outputs() const { return outputs_; }

  // Whether a trace that is being read has been the same so far.
  bool starts_as(const Graph& trace, ValueId read) const;
  // The scalars of such a trace, and the later ones that it is expected to get.
  std::vector<Element> extend(std::vector<Element> scalars) const;
  // Whether the trace has since gone on as foreseen. `foreseen` is what `extend` gave.
  bool has_come_true(const Trace& trace, std::span<const Element> foreseen) const;

 private:
  // A scalar that equals one from before the read, as a random key may, is expected to again.
  struct LaterScalar {
    Element element;
    std::optional<size_t> repeats;
  };

  bool has_same_nodes(const Graph& trace, NodeId count) const;

  Graph graph_;
  NodeLocations locations_;
  NodeId read_at_ = 0;
  std::vector<LaterScalar> later_scalars_;
  std::vector<ValueId> outputs_;
};

}  // namespace markstep
