// Where each value may be other than zero. Outside that mask it is 0, or else NaN.
//
// It goes forward through the graph. Its use is in the backward pass of a model, where the gradient
// of an ignored label's row stays zero until attention mixes it with others.
#pragma once

#include "backends/cpu/passes/rows/mask_flow.h"

namespace markstep::cpu {

class Nonzeros {
 public:
  explicit Nonzeros(MaskFlow& flow);

  Mask of(ValueId value) const { return of_values_[value]; }
  // The same for an operand of an elementwise op, on the shape of that op's result. It looks at the
  // operand's own elements too, if they are row flags.
  Mask of_operand(ValueId operand, const Dims& result);
  // Where the condition of a `where` may choose its first or its second branch.
  Mask chosen(ValueId condition, bool is_first, const Dims& result);

 private:
  void visit(NodeId node);
  Mask of_function(NodeId node, Function function);
  Mask of_filler(ValueId value, const Dims& result);
  Mask of_concat(NodeId node, int64_t axis);

  MaskFlow& flow_;
  const Graph& graph_;
  Masks& masks_;
  std::vector<Mask> of_values_;
};

}  // namespace markstep::cpu
