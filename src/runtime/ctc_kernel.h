// CTC's recursions, which every back end runs on the host.
#pragma once

#include "ir/ops/ctc.h"

namespace markstep {

class CtcKernel {
 public:
  static bool runs(const Op& op) {
    return op.as<CtcLoss>() != nullptr || op.as<CtcLossGrad>() != nullptr;
  }

  CtcKernel(const Graph& graph, NodeId node);

  int64_t samples() const { return scores_.shape[1]; }
  int64_t states_per_sample() const { return scores_.shape[0] * (2 * most_labels_ + 1); }
  // Takes the addresses of the node's inputs and results, which are all row-major.
  void run(std::byte* const* operands, int64_t sample) const;

 private:
  Op op_;
  Type scores_;
  int64_t most_labels_;
};

}  // namespace markstep
