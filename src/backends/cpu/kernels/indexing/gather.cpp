#include <algorithm>

#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/indexing/selection.h"

namespace markstep::kernels {
namespace {

template <class T>
void gather_batch(const OffsetBatch& batch, SelectionSpec::Slice slice,
                  const SelectionOperands& operands) {
  const T* __restrict table = reinterpret_cast<const T*>(operands.table);
  T* __restrict values = reinterpret_cast<T*>(operands.values);
  const int64_t count = batch.count;
  if (slice.length == 1) {
    for (int64_t at = 0; at < count; ++at)
      values[batch.values[at]] = batch.table[at] < 0 ? T{} : table[batch.table[at]];
    return;
  }
  for (int64_t at = 0; at < count; ++at) {
    T* to = values + batch.values[at];
    if (batch.table[at] < 0) {
      for (int64_t each = 0; each < slice.length; ++each) to[each * slice.value_stride] = T{};
    } else if (slice.table_stride == 1 && slice.value_stride == 1) {
      const int64_t ahead = batch.table[std::min(at + kSlicesAhead, count - 1)];
      prefetch_slice(table + std::max<int64_t>(ahead, 0), slice.length);
      std::copy_n(table + batch.table[at], slice.length, to);
    } else {
      const T* from = table + batch.table[at];
      for (int64_t each = 0; each < slice.length; ++each)
        to[each * slice.value_stride] = from[each * slice.table_stride];
    }
  }
}

void gather(const SelectionSpec& spec, const SelectionOperands& operands, ThreadPool& workers) {
  const auto run =
      with_raw_element(size_of(spec.dtype), []<class T>(T /*element*/) { return gather_batch<T>; });
  for_each_part(spec, false, workers, [&](const SelectionPart& part, Scratch& /*scratch*/) {
    const SelectionSpec::Slice slice = part.slice(spec);
    for_each_batch(spec, part, operands,
                   [&](const OffsetBatch& batch) { run(batch, slice, operands); });
  });
}

}  // namespace

void add_gather(Kernels& table) { table.gather = gather; }

}  // namespace markstep::kernels
