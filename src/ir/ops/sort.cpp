#include "ir/ops/sort.h"

#include "ir/ops/elementwise.h"
#include "ir/ops/gather.h"

namespace markstep {

// A binary search, with a fixed number of steps. As in ATen, a NaN sends it towards the end.
Value SearchSorted::decompose(const Values& in) const {
  const Value sequences = in[0], values = in[1];
  const int64_t length = sequences.shape()[1];
  Value start = constant(values.graph(), DType::kI64, 0);
  Value end = constant_like(start, static_cast<double>(length));
  for (int64_t left = length; left > 0; left /= 2) {
    const Value middle = (start + end) / 2;
    const Value element = gather(sequences, 1, with_rank(middle, 2));
    const Value is_past = either(after_equals ? element > values : element >= values, start >= end);
    start = where(is_past, start, middle + 1);
    end = where(is_past, middle, end);
  }
  return start;
}

}  // namespace markstep
