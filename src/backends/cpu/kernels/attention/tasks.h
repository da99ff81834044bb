// Shares attention among the threads.
//
// A task takes one head of keys and values, and the blocks of queries that attend to it. Where
// heads are too few, several tasks are parts of one head, and share its packed keys and values.
#pragma once

#include <array>
#include <vector>

#include "backends/cpu/kernels/api/attention.h"
#include "backends/cpu/kernels/gemm/panels.h"

namespace markstep::kernels {

// Blocks are small, so that a block skips most of the keys that its queries cannot see. Going
// backward the queries are the depth of two matmuls, which is then the same number of words.
inline constexpr int64_t kBlockWords = 24, kMostBlockQueries = 2 * kBlockWords;
inline int64_t block_queries(const AttentionSpec& spec) {
  return kBlockWords * spec.precision.elements_per_word();
}

// The positions of one head of one sample.
inline TypedMatrix head_of(Elements data, const AttentionSpec::Strides& strides, int64_t sample,
                           int64_t head) {
  return {data + (sample * strides[0] + head * strides[1]), strides[2], 1};
}

// The keys or the values, as the B of a matmul.
struct HeadOperand {
  const void* data;
  AttentionSpec::Strides strides;
  bool is_transposed;
};

struct HeadPart {
  int64_t sample, key_head, part, parts;
  std::span<const Panels* const> operands;

  // Calls `body(head, first)` for each of this part's blocks of queries. Later causal blocks are
  // longer, so the parts take turns, forwards and then backwards.
  template <class Body>
  void for_each_block(const AttentionSpec& spec, Body body) const {
    const int64_t group = spec.heads / spec.key_heads,
                  blocks = ceil_div(spec.queries, block_queries(spec));
    for (int64_t round = 0; true; ++round) {
      const int64_t turn = round * parts + (round % 2 == 0 ? part : parts - 1 - part);
      if (turn >= group * blocks) return;
      // One part goes head by head. Several go by position, so that the turns grow steadily.
      const int64_t head = parts == 1 ? turn / blocks : turn % group;
      const int64_t block = parts == 1 ? turn % blocks : turn / group;
      body(key_head * group + head, block * block_queries(spec));
    }
  }
};

class AttentionTasks {
 public:
  // `matmuls` is how many each block computes. Each part but a head's first has `partial_floats` of
  // sums of its own.
  AttentionTasks(const AttentionSpec& spec, int64_t matmuls, int64_t partial_floats)
      : spec_(spec), heads_(spec.batch * spec.key_heads) {
    const Partitioner& partitioner = spec.partitioner;
    const int64_t turns = spec.heads / spec.key_heads * ceil_div(spec.queries, block_queries(spec));
    const int64_t head_floats = spec.keys * spec.width;
    const Work block = (Work::multiply_adds(matmuls * head_floats) + Work::elements(spec.keys)) *
                       std::min(block_queries(spec), round_up(spec.queries, kTileRows));
    const Work work = (block * turns + kPacking * (2 * head_floats)) * heads_;
    const int64_t operand_floats =
        4 * spec.batch * spec.width * (spec.heads * spec.queries + spec.key_heads * spec.keys);
    const int64_t room = partitioner.threads * partitioner.scratch_floats(operand_floats);
    const int64_t most_parts =
        partial_floats == 0 ? turns : std::min(turns, 1 + room / (heads_ * partial_floats));
    Quickest<int64_t> quickest(partitioner, work);
    partitioner.for_each_count(1, most_parts, heads_, work, [&](int64_t parts) {
      // A part fetches operands that another thread packed, and its sums must be added up.
      const Work sharing = parts == 1 ? Work{} : Work::elements(head_floats + partial_floats);
      quickest.consider(parts,
                        {heads_ * parts, block * (turns * heads_) + sharing * (heads_ * parts),
                         block * ceil_div(turns, parts) + sharing});
    });
    parts_ = quickest.cut();
    // Short sequences take many heads to make a task.
    const int64_t tasks = partitioner.tasks(work);
    first_parts_ = even_edges(heads_ * parts_, parts_ == 1 ? tasks : heads_ * parts_);
  }

  int64_t parts() const { return parts_; }

  // Calls `body(part, scratch)`, with these operands packed.
  template <size_t kCount, class Body>
  void run(const std::array<HeadOperand, kCount>& operands, ThreadPool& workers, Body body) const {
    const Scratch::Frame frame(workers.scratch());
    std::array<std::vector<Panels>, kCount> shared;
    for (size_t index = 0; index < kCount && parts_ > 1; ++index) {
      for (int64_t head = 0; head < heads_; ++head)
        shared[index].push_back(panels_for(operands[index], workers.scratch()));
      Panels::pack_all(
          shared[index], [&](int64_t head) { return matrix_of(operands[index], head); }, workers);
    }
    workers.run(std::ssize(first_parts_) - 1, [&](int64_t task, Scratch& scratch) {
      for (int64_t at = first_parts_[task]; at < first_parts_[task + 1]; ++at) {
        const Scratch::Frame part_frame(scratch);
        const int64_t head = at / parts_;
        std::array<const Panels*, kCount> packed{};
        for (size_t index = 0; index < kCount; ++index) {
          packed[index] = parts_ > 1 ? &shared[index][head] : pack(operands[index], head, scratch);
        }
        body(HeadPart{head / spec_.key_heads, head % spec_.key_heads, at % parts_, parts_, packed},
             scratch);
      }
    });
  }

 private:
  Panels panels_for(const HeadOperand& operand, Scratch& scratch) const {
    if (operand.is_transposed) return {spec_.width, spec_.keys, scratch, spec_.precision};
    return {spec_.keys, spec_.width, scratch, spec_.precision};
  }

  // Heads are counted through the batch.
  TypedMatrix matrix_of(const HeadOperand& operand, int64_t head) const {
    TypedMatrix matrix = head_of({operand.data, spec_.precision.dtype}, operand.strides,
                                 head / spec_.key_heads, head % spec_.key_heads);
    if (operand.is_transposed) std::swap(matrix.row_stride, matrix.column_stride);
    return matrix;
  }

  const Panels* pack(const HeadOperand& operand, int64_t head, Scratch& scratch) const {
    const auto* panels = new (scratch.take<Panels>(1)) Panels(panels_for(operand, scratch));
    panels->pack(matrix_of(operand, head));
    return panels;
  }

  const AttentionSpec& spec_;
  int64_t heads_, parts_;
  Sizes first_parts_;  // Of each task, and the end.
};

}  // namespace markstep::kernels
