#include "backends/cpu/kernels/indexing/selection.h"

#include <c10/util/SmallVector.h>

#include <bit>
#include <numeric>

#include "backends/cpu/kernels/simd.h"

namespace markstep::kernels {
namespace {

// Threads that write narrower stretches than this would share their cache lines.
constexpr int64_t kNarrowestWrite = kLineFloats;
// Indices often crowd into one end of a table, as a text's most frequent tokens do. So each owner
// gets this many stretches, from all over the table.
constexpr int64_t kStretchesPerOwner = 256;
// A task that owns part of the table looks at every index. Shorter slices do not repay that.
constexpr int64_t kShortestOwnedSlice = 8;

int64_t positions_of(const SelectionSpec& spec) {
  return std::accumulate(spec.shape.begin(), spec.shape.end(), int64_t{1}, std::multiplies<>());
}

int64_t size_along(const SelectionSpec& spec, int64_t axis) {
  return axis == std::ssize(spec.shape) ? spec.slice.length : spec.shape[axis];
}

// How a selection is cut into parts: along an axis, or among owners of the table.
struct Split {
  int64_t parts = 1, axis = 0;
  bool by_owner = false;
};

Split choose_split(const SelectionSpec& spec, bool writes_table, int threads) {
  const int64_t rank = std::ssize(spec.shape), positions = positions_of(spec);
  const Partitioner partitioner{threads};
  const Work work = Work::elements(positions * spec.slice.length);
  const int64_t wanted = partitioner.tasks(work), enough = partitioner.busy_threads(work);
  const int64_t innermost = spec.slice.length == 1 ? rank - 1 : rank;
  Split best;
  for (int64_t axis = 0; axis <= innermost && best.parts < enough; ++axis) {
    const int64_t slices = std::min(positions, spec.table_elements / spec.slice.length);
    if (writes_table && axis == rank && spec.slice.length >= kShortestOwnedSlice &&
        slices >= std::min(4 * enough, spec.slice.length / kNarrowestWrite)) {
      return {enough, 0, true};
    }
    if (writes_table && axis < rank && spec.table_strides[axis] == 0) continue;
    const int64_t size = size_along(spec, axis);
    const int64_t parts =
        axis == innermost ? std::min(enough, size / kNarrowestWrite) : std::min(wanted, size);
    if (parts > best.parts) best = {parts, axis};
  }
  return best;
}

using Position = c10::SmallVector<int64_t, 6>;

int64_t offset_of(const Position& position, const std::vector<int64_t>& strides) {
  return std::inner_product(position.begin(), position.end(), strides.begin(), int64_t{0});
}

// Appends `count` positions along the last axis, from `position` on.
void append_offsets(const SelectionSpec& spec, const SelectionOperands& operands,
                    const Position& position, int64_t first_element, int64_t count,
                    OffsetBatch& batch) {
  int64_t* __restrict table = batch.table.data() + batch.count;
  int64_t* __restrict values = batch.values.data() + batch.count;
  const int64_t table_step = spec.table_strides.back(), value_step = spec.value_strides.back();
  const int64_t table_start =
      offset_of(position, spec.table_strides) + first_element * spec.slice.table_stride;
  const int64_t value_start =
      offset_of(position, spec.value_strides) + first_element * spec.slice.value_stride;
  for (int64_t at = 0; at < count; ++at) {
    table[at] = table_start + at * table_step;
    values[at] = value_start + at * value_step;
  }
  for (size_t input = 0; input < spec.indices.size(); ++input) {
    const SelectionSpec::Index& index = spec.indices[input];
    const int64_t* indices = reinterpret_cast<const int64_t*>(operands.indices[input]) +
                             offset_of(position, index.strides);
    const int64_t step = index.strides.back(), limit = index.limit, stride = index.table_stride;
    for (int64_t at = 0; at < count; ++at) {
      const int64_t chosen = indices[at * step];
      const bool is_valid = table[at] >= 0 && chosen >= 0 && chosen < limit;
      table[at] = is_valid ? table[at] + chosen * stride : OffsetBatch::kNowhere;
    }
  }
  batch.count += count;
}

// Drops the slices that belong to other parts.
void keep_own_slices(const SelectionPart& part, OffsetBatch& batch) {
  int64_t kept = 0;
  for (int64_t at = 0; at < batch.count; ++at) {
    const int64_t offset = batch.table[at];
    batch.table[kept] = offset;
    batch.values[kept] = batch.values[at];
    // Multiples of the golden ratio spread any run of stretches evenly, with no division.
    const auto fraction = static_cast<uint32_t>(offset >> part.stretch_bits) * 0x9e3779b9U;
    kept += (fraction * part.owners >> 32) == part.owner ? 1 : 0;
  }
  batch.count = kept;
}

}  // namespace

int64_t SelectionPart::position_count(const SelectionSpec& spec) const {
  const int64_t all = positions_of(spec);
  return axis == std::ssize(spec.shape) ? all : all / spec.shape[axis] * (last - first);
}

SelectionSpec::Slice SelectionPart::slice(const SelectionSpec& spec) const {
  SelectionSpec::Slice own = spec.slice;
  if (axis == std::ssize(spec.shape)) own.length = last - first;
  return own;
}

void for_each_part(const SelectionSpec& spec, bool writes_table, ThreadPool& workers,
                   c10::function_ref<void(const SelectionPart&, Scratch&)> task) {
  const Split split = choose_split(spec, writes_table, workers.count());
  const int64_t size = size_along(spec, split.axis);
  const int stretch_bits = std::bit_width(
      static_cast<uint64_t>(spec.table_elements / (split.parts * kStretchesPerOwner)));
  workers.run(split.parts, [&](int64_t part, Scratch& scratch) {
    task(split.by_owner ? SelectionPart{split.axis, 0, size, part, split.parts, stretch_bits}
                        : SelectionPart{split.axis, part * size / split.parts,
                                        (part + 1) * size / split.parts},
         scratch);
  });
}

void for_each_batch(const SelectionSpec& spec, const SelectionPart& part,
                    const SelectionOperands& operands,
                    c10::function_ref<void(const OffsetBatch&)> body) {
  const int64_t rank = std::ssize(spec.shape);
  Position starts(rank, 0), ends(spec.shape.begin(), spec.shape.end());
  if (part.axis < rank) {
    starts[part.axis] = part.first;
    ends[part.axis] = part.last;
  }
  Position position = starts;
  OffsetBatch batch;  // NOLINT(*-member-init): only the first `count` offsets are read.
  for (int64_t left = part.position_count(spec); left > 0;) {
    const int64_t count =
        std::min(ends.back() - position.back(), OffsetBatch::kCapacity - batch.count);
    append_offsets(spec, operands, position, part.axis == rank ? part.first : 0, count, batch);
    left -= count;
    position.back() += count;
    for (int64_t axis = rank - 1; axis > 0 && position[axis] == ends[axis]; --axis) {
      position[axis] = starts[axis];
      ++position[axis - 1];
    }
    if (batch.count < OffsetBatch::kCapacity && left > 0) continue;
    if (part.owners > 1) keep_own_slices(part, batch);
    body(batch);
    batch.count = 0;
  }
}

}  // namespace markstep::kernels
