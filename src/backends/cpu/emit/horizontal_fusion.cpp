#include "backends/cpu/emit/horizontal_fusion.h"

#include <unordered_set>

#include "ir/ops/sources.h"

namespace markstep::cpu {
namespace {

constexpr size_t kMostArenaRanges = 256;
// A task takes blocks until it has this many elements.
constexpr int64_t kLeastTaskElements = 8192;

// The memory that some kernels read, or write.
class Footprint {
 public:
  explicit Footprint(const Plan& plan) : plan_(plan) {}

  bool is_full() const { return ranges_.size() > kMostArenaRanges; }

  void add(ValueId root) {
    if (is_in_arena(root)) {
      ranges_.push_back(range_of(root));
    } else if (const auto buffer = buffer_of(root)) {
      buffers_.insert(*buffer);
    }
  }

  bool touches(ValueId root) const {
    if (!is_in_arena(root)) return buffer_of(root) && buffers_.contains(*buffer_of(root));
    const Range own = range_of(root);
    return std::ranges::any_of(
        ranges_, [&](Range other) { return other.first < own.second && own.first < other.second; });
  }

 private:
  using Range = std::pair<int64_t, int64_t>;

  bool is_in_arena(ValueId root) const {
    return plan_.allocations[root].kind == Allocation::Kind::kArena;
  }

  Range range_of(ValueId root) const {
    const ValueId whole = plan_.whole(root);
    return {plan_.allocations[whole].at,
            plan_.allocations[whole].at + plan_.graph.type(whole).bytes()};
  }

  // An input's number, which an output that may take its memory shares, or else a negative one.
  std::optional<int64_t> buffer_of(ValueId root) const {
    if (const auto* input = plan_.graph.op_of(root).as<Input>()) return input->index;
    const Allocation allocation = plan_.allocations[root];
    if (allocation.kind != Allocation::Kind::kOutput) return std::nullopt;
    return plan_.donated[allocation.at] ? plan_.graph.outputs()[allocation.at].replaces
                                        : -1 - allocation.at;
  }

  const Plan& plan_;
  std::vector<Range> ranges_;
  std::unordered_set<int64_t> buffers_;
};

struct LoopBatch {
  struct Member {
    std::shared_ptr<const kernels::Loop> loop;
    int64_t first_operand, first_partial;
  };
  struct Block {
    size_t member;
    int64_t index;
  };

  void operator()(kernels::Addresses at, ThreadPool& workers) const {
    const Scratch::Frame frame(workers.scratch());
    auto* partials = workers.scratch().take<double>(partial_count);
    workers.run(std::ssize(first_blocks) - 1, [&](int64_t task, Scratch& scratch) {
      for (size_t block = first_blocks[task]; block < first_blocks[task + 1]; ++block) {
        const Member& member = members[blocks[block].member];
        member.loop->run_block(at + member.first_operand, partials + member.first_partial,
                               blocks[block].index, scratch);
      }
    });
    for (const Member& member : members)
      member.loop->finish(at + member.first_operand, partials + member.first_partial, workers);
  }

  std::vector<Member> members;
  std::vector<Block> blocks;
  std::vector<size_t> first_blocks;  // Of each task, and the end.
  int64_t partial_count = 0;
};

}  // namespace

size_t count_independent_loops(const Plan& plan, size_t first) {
  Footprint read(plan), written(plan);
  size_t last = first;
  for (; last < plan.kernels.size() && !read.is_full() && !written.is_full(); ++last) {
    const FusedKernel& kernel = plan.kernels[last];
    const auto is_written = [&](ValueId root) { return written.touches(root); };
    if (kernel.core || kernel.writes.empty() || std::ranges::any_of(kernel.reads, is_written) ||
        std::ranges::any_of(kernel.writes,
                            [&](ValueId root) { return is_written(root) || read.touches(root); })) {
      break;
    }
    for (const ValueId root : kernel.reads) read.add(root);
    for (const ValueId root : kernel.writes) written.add(root);
  }
  return std::max<size_t>(last - first, 1);
}

EmittedKernel emit_kernels(const Plan& plan, std::span<const FusedKernel> kernels) {
  if (kernels.size() == 1) return emit_kernel(plan, kernels[0]);
  LoopBatch batch;
  std::vector<ValueId> operands;
  int64_t in_task = kLeastTaskElements;
  for (const FusedKernel& kernel : kernels) {
    const auto [own_operands, loop, elements] = emit_loop(plan, kernel);
    for (int64_t block = 0; block < loop->block_count(); ++block) {
      if (in_task >= kLeastTaskElements) {
        batch.first_blocks.push_back(batch.blocks.size());
        in_task = 0;
      }
      in_task += elements / loop->block_count();
      batch.blocks.push_back({batch.members.size(), block});
    }
    batch.members.push_back({loop, std::ssize(operands), batch.partial_count});
    batch.partial_count += loop->partial_count();
    operands.insert(operands.end(), own_operands.begin(), own_operands.end());
  }
  batch.first_blocks.push_back(batch.blocks.size());
  return {std::move(operands), std::move(batch)};
}

}  // namespace markstep::cpu
