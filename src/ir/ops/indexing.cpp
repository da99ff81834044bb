#include "ir/ops/indexing.h"

namespace markstep {

void CheckIndices::refuse(int64_t index) const {
  if (noun.empty()) fail(error, text(caller, index));
  const std::string rule = dim >= 0 ? text(" for dimension {} with size {}", dim, limit)
                                    : text(": it must be from {} to {}", least, limit - 1);
  fail(error, text("{}: {} {} is out of bounds{}", caller, noun, index, rule));
}

}  // namespace markstep
