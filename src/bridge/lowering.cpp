#include "bridge/lowering.h"

namespace markstep::bridge {

Lowerings::Table Lowerings::all() {
  Lowerings ops;
  for (const auto add :
       {add_activations, add_arithmetic, add_attention, add_convolution, add_embedding, add_losses,
        add_matmul, add_movement, add_normalization, add_optimizers, add_pooling, add_random,
        add_reductions, add_resizing, add_softmax}) {
    add(ops);
  }
  return std::move(ops.table_);
}

}  // namespace markstep::bridge
