#include "cpu/implementation.h"

namespace markstep::cpu {

const Implementation& Implementations::of(const Op& op) {
  static const auto* const kAll = [] {
    auto* all = new Implementations;
    for (const auto add :
         {add_aten, add_attention, add_collectives, add_recurrence, add_indexing, add_movement,
          add_pooling, add_products, add_random, add_resampling, add_softmax}) {
      add(*all);
    }
    return all;
  }();
  const auto found = kAll->table_.find(op.type());
  MS_INVARIANT(found != kAll->table_.end(), "the CPU back end cannot run {}", op.name());
  return found->second;
}

}  // namespace markstep::cpu
