#include "backends/cpu/emit/horizontal_fusion.h"

#include <unordered_set>

#include "backends/cpu/run/kernel_times.h"
#include "ir/ops/sources.h"

namespace markstep::cpu {
namespace {

using kernels::Work;

constexpr size_t kMostArenaRanges = 256;
constexpr double kLeastTaskWork = kernels::Partitioner::kLeastTask.amount;
// A larger core keeps enough threads busy by itself.
constexpr double kMostCoreWork = 16 * kLeastTaskWork;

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

Work work_of(const Plan& plan, const FusedKernel& kernel) {
  return Work::multiply_adds(multiplications_of(plan, kernel)) +
         Work::elements(bytes_of(plan, kernel) / int64_t{sizeof(float)});
}

// Of the cores, only matmuls and convolutions may join, since they are safe on any data. After a
// failure, a batch still runs for the sake of its sound members.
bool may_join_batch(const Plan& plan, const FusedKernel& kernel) {
  if (!kernel.core) return !kernel.writes.empty();
  return plan.target.threads > 1 && Implementations::of(plan.graph.op(*kernel.core)).contraction &&
         multiplications_of(plan, kernel) > 0 && work_of(plan, kernel).amount <= kMostCoreWork;
}

// This is never so for a contraction that calls ATen, which takes all threads for itself.
bool leaves_threads_idle(const Plan& plan, NodeId core) {
  const Op& op = plan.graph.op(core);
  const auto contraction = Implementations::of(op).contraction(op, {plan, core});
  return contraction && contraction->task_count() < plan.target.threads;
}

size_t count_unrelated(const Plan& plan, std::span<const FusedKernel> kernels) {
  Footprint read(plan), written(plan);
  const auto is_written = [&](ValueId root) { return written.touches(root); };
  const auto is_touched = [&](ValueId root) { return is_written(root) || read.touches(root); };
  size_t count = 0;
  for (; count < kernels.size() && !read.is_full() && !written.is_full(); ++count) {
    const FusedKernel& kernel = kernels[count];
    if (std::ranges::any_of(kernel.reads, is_written) ||
        std::ranges::any_of(kernel.writes, is_touched) || !may_join_batch(plan, kernel) ||
        (kernel.core && !leaves_threads_idle(plan, *kernel.core))) {
      break;
    }
    for (const ValueId root : kernel.reads) read.add(root);
    for (const ValueId root : kernel.writes) written.add(root);
  }
  return count;
}

// A core in a batch runs whole on one thread. That must take no longer than the batch's kernels
// would one after another, each of which takes at least the time of one task.
size_t count_profitable(const Plan& plan, std::span<const FusedKernel> kernels) {
  size_t count = 1;
  double longest_core = 0, in_turn = 0;
  for (size_t index = 0; index < kernels.size(); ++index) {
    const double work = work_of(plan, kernels[index]).amount;
    if (kernels[index].core) longest_core = std::max(longest_core, work);
    in_turn += std::max(std::min(work, kLeastTaskWork), work / plan.target.threads);
    if (longest_core <= in_turn) count = index + 1;
  }
  return count;
}

class Batch {
 public:
  void add_loop(const EmittedLoop& built, int64_t first_operand) {
    const int64_t count = built.loop->block_count();
    for (int64_t block = 0; block < count; ++block)
      add_piece(block, Work::elements(built.elements / count));
    members_.push_back({built.loop, nullptr, first_operand, partial_count_});
    partial_count_ += built.loop->partial_count();
  }

  void add_core(Kernel kernel, int64_t first_operand, Work work) {
    add_piece(0, work);
    members_.push_back({nullptr, std::move(kernel), first_operand});
  }

  void operator()(kernels::Addresses at, ThreadPool& workers) const {
    const Scratch::Frame frame(workers.scratch());
    auto* partials = workers.scratch().take<double>(partial_count_);
    workers.run(std::ssize(task_edges_) - 1, [&](int64_t task, Scratch& scratch) {
      for (size_t piece = task_edges_[task]; piece < task_edges_[task + 1]; ++piece) {
        const Member& member = members_[pieces_[piece].member];
        if (member.loop) {
          member.loop->run_block(at + member.first_operand, partials + member.first_partial,
                                 pieces_[piece].block, scratch);
        } else {
          ThreadPool this_thread(1, scratch);
          member.core(at + member.first_operand, this_thread);
        }
      }
    });
    for (const Member& member : members_) {
      if (member.loop)
        member.loop->finish(at + member.first_operand, partials + member.first_partial, workers);
    }
  }

 private:
  // It has a loop or a core.
  struct Member {
    std::shared_ptr<const kernels::Loop> loop;
    Kernel core;
    int64_t first_operand, first_partial = 0;
  };
  // A block of a loop, or a whole core.
  struct Piece {
    size_t member;
    int64_t block;
  };

  // Adds a piece of the next member. A task takes pieces until it is worth handing out.
  void add_piece(int64_t block, Work work) {
    if (last_task_work_ >= kLeastTaskWork) {
      task_edges_.push_back(pieces_.size());
      last_task_work_ = 0;
    }
    last_task_work_ += work.amount;
    pieces_.push_back({members_.size(), block});
    task_edges_.back() = pieces_.size();
  }

  std::vector<Member> members_;
  std::vector<Piece> pieces_;
  std::vector<size_t> task_edges_ = {0, 0};  // Among the pieces.
  double last_task_work_ = 0;
  int64_t partial_count_ = 0;
};

}  // namespace

size_t count_independent_kernels(const Plan& plan, size_t first) {
  const auto rest = std::span(plan.kernels).subspan(first);
  if (rest.size() == 1 || !may_join_batch(plan, rest[1])) return 1;
  return count_profitable(plan, rest.first(count_unrelated(plan, rest)));
}

EmittedKernel emit_kernels(const Plan& plan, std::span<const FusedKernel> kernels) {
  if (kernels.size() == 1) return emit_kernel(plan, kernels[0]);
  Batch batch;
  std::vector<ValueId> operands;
  for (const FusedKernel& kernel : kernels) {
    std::vector<ValueId> own;
    if (kernel.core) {
      EmittedKernel built = emit_kernel(plan, kernel);
      batch.add_core(std::move(built.kernel), std::ssize(operands), work_of(plan, kernel));
      own = std::move(built.operands);
    } else {
      EmittedLoop built = emit_loop(plan, kernel);
      batch.add_loop(built, std::ssize(operands));
      own = std::move(built.operands);
    }
    operands.insert(operands.end(), own.begin(), own.end());
  }
  return {std::move(operands), std::move(batch)};
}

}  // namespace markstep::cpu
