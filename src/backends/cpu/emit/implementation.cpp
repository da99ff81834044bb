#include "backends/cpu/emit/implementation.h"

namespace markstep::cpu {

const Implementation* Implementations::find(const Op& op) {
  static const auto* const kAll = new Implementations(Family::make_table());
  const auto found = kAll->table_.find(op.type());
  return found == kAll->table_.end() ? nullptr : &found->second;
}

const Implementation& Implementations::of(const Op& op) {
  const Implementation* found = find(op);
  MS_INVARIANT(found != nullptr, "the CPU back end cannot run {}", op.name());
  return *found;
}

}  // namespace markstep::cpu
