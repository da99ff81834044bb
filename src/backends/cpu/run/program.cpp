#include "backends/cpu/run/program.h"

#include <algorithm>

#include "backends/cpu/emit/horizontal_fusion.h"
#include "backends/cpu/run/kernel_events.h"
#include "ir/print.h"
#include "runtime/spoiled_values.h"
#include "support/environment.h"
#include "support/events.h"
#include "support/metrics.h"

namespace markstep::cpu {
namespace {

// Every address is an offset from one of these; the outputs and then the inputs follow them.
enum Base : uint8_t { kArena, kScalars, kConstants, kFirstOutput };

struct Location {
  size_t base;
  int64_t offset;
};

struct Binding {
  Location start;
  std::vector<std::pair<Location, int64_t>> shifts;  // A count, and the bytes that each one adds.
};

struct BoundKernel {
  Kernel run;
  std::vector<Binding> operands;
  std::vector<ValueId> writes;
  std::span<const FusedKernel> kernels;
  mutable std::optional<KernelCost> cost = {};  // Once something has asked for it.
};

class CpuProgram final : public Program {
 public:
  CpuProgram(Plan plan, Workspace& workspace)
      : plan_(std::move(plan)),
        workspace_(workspace),
        first_writes_(plan_.donated.size(), SIZE_MAX) {
    for (const Output& output : plan_.graph.outputs())
      output_types_.push_back(plan_.graph.type(output.value));
    for (size_t first = 0, count = 0; first < plan_.kernels.size(); first += count) {
      count = count_independent_loops(plan_, first);
      add_kernels(plan_, std::span(plan_.kernels).subspan(first, count));
    }
    find_risks();
  }

  const std::vector<Type>& output_types() const override { return output_types_; }

  Footprint footprint() const override {
    Footprint found{0, plan_.arena_bytes, std::ssize(kernels_) * int64_t{sizeof(BoundKernel)}};
    for (size_t index = 0; index < output_types_.size(); ++index) {
      if (plan_.donated[index]) found.reused_bytes += output_types_[index].bytes();
    }
    return found;
  }

  void run(Job& job) const override;

 private:
  class Run;

  void add_kernels(const Plan& plan, std::span<const FusedKernel> kernels) {
    std::vector<ValueId> writes;
    for (const FusedKernel& kernel : kernels)
      writes.insert(writes.end(), kernel.writes.begin(), kernel.writes.end());
    const auto is_empty = [&](ValueId value) { return plan.graph.type(value).numel() == 0; };
    if (!kernels[0].is(plan.graph, kFallible) && std::ranges::all_of(writes, is_empty)) return;
    for (const ValueId value : writes) {
      if (largest_ == kNoValue ||
          plan.graph.type(value).bytes() > plan.graph.type(largest_).bytes()) {
        largest_ = value;
      }
      const Allocation allocation = plan.allocations[value];
      if (allocation.kind != Allocation::Kind::kOutput) continue;
      first_writes_[allocation.at] = std::min(first_writes_[allocation.at], kernels_.size());
    }
    EmittedKernel built = emit_kernels(plan, kernels);
    BoundKernel bound{std::move(built.kernel), {}, std::move(writes), kernels};
    bound.operands.reserve(built.operands.size());
    for (const ValueId operand : built.operands) bound.operands.push_back(bind(plan, operand));
    kernels_.push_back(std::move(bound));
  }

  void find_risks() {
    std::vector<int64_t> first_risk_from(kernels_.size() + 1, kNoFailure);
    for (size_t index = kernels_.size(); index-- > 0;) {
      const NodeId node = kernels_[index].kernels[0].earliest_node();
      first_risk_from[index] = first_risk_from[index + 1];
      if (!plan_.graph.op(node).is(kFallible)) continue;
      first_risk_from[index] = std::min<int64_t>(first_risk_from[index], plan_.graph.origin(node));
      checked_kernels_ = std::max(checked_kernels_, index + 1);
    }
    for (const size_t kernel : first_writes_)
      first_open_risks_.push_back(first_risk_from[std::min(kernel, kernels_.size())]);
  }

  Location locate(const Plan& plan, ValueId root) {
    const Op& op = plan.graph.op_of(root);
    constexpr int64_t kElementBytes = sizeof(Element);
    if (const auto* input = op.as<Input>())
      return {kFirstOutput + output_types_.size() + input->index, 0};
    if (const auto* scalar = op.as<Scalar>()) return {kScalars, scalar->index * kElementBytes};
    if (const auto* constant = op.as<Constant>()) {
      constants_.push_back(Element::of(constant->dtype, constant->value));
      return {kConstants, (std::ssize(constants_) - 1) * kElementBytes};
    }
    const Allocation allocation = plan.allocations[root];
    if (allocation.kind == Allocation::Kind::kOutput)
      return {kFirstOutput + static_cast<size_t>(allocation.at), 0};
    return {kArena, allocation.at};
  }

  Binding bind(const Plan& plan, ValueId value) {
    const Access& access = plan.accesses[value];
    Binding binding{locate(plan, access.root), {}};
    for (const Access::Shift& shift : access.shifts) {
      binding.shifts.emplace_back(locate(plan, shift.count),
                                  shift.stride * size_of(plan.graph.type(value).dtype));
    }
    return binding;
  }

  const Plan plan_;
  Workspace& workspace_;
  const bool is_timed_ = environment::kKernelTimes.enabled();
  std::vector<size_t> first_writes_;  // The kernel that first writes to each output's buffer.
  // For each output, the earliest recorded node that may still fail when that kernel begins.
  std::vector<int64_t> first_open_risks_;
  size_t checked_kernels_ = 0;  // No kernel from this one on is fallible.
  std::vector<Type> output_types_;
  std::vector<Element> constants_;
  std::vector<BoundKernel> kernels_;
  ValueId largest_ = kNoValue;
};

class CpuProgram::Run {
 public:
  // Takes all the memory that the kernels write to.
  Run(const CpuProgram& program, Job& job)
      : program_(program),
        graph_(program.plan_.graph),
        job_(job),
        workers_(program.workspace_.workers(program.plan_.target.threads)) {
    if (!job.is_sound()) spoiled_.emplace(graph_, job.inputs);
    const AllocationBatch batch;
    arena_ = program.workspace_.take_arena(program.plan_.arena_bytes);
    bases_ = {arena_.get(), reinterpret_cast<std::byte*>(job.scalars.data()),
              reinterpret_cast<std::byte*>(const_cast<Element*>(program.constants_.data()))};
    const bool may_overwrite = !spoiled_ && reserve_scratch_memory();
    int64_t donated = 0;
    for (size_t index = 0; index < job.outputs.size(); ++index) {
      Buffer& output = *job.outputs[index];
      const bool overwrites = may_overwrite && can_take_over(index);
      output.memory = overwrites ? job.previous[index]->memory : allocate(output.type.bytes());
      donated += overwrites ? 1 : 0;
      bases_.push_back(output.memory.get());
    }
    batch.require_room();
    static Counter& donations = counter("DonatedBuffers");
    donations.add(donated);
    for (const BufferPtr& input : job.inputs) {
      // A kernel may fuse a spoiled value with sound ones, so it still needs something to read.
      if (input->failure) stand_ins_.push_back(allocate(input->type.bytes()));
      bases_.push_back((input->failure ? stand_ins_.back() : input->memory).get());
    }
  }

  void run_kernels() {
    size_t index = 0;
    try {
      for (; index < program_.kernels_.size(); ++index) {
        MS_REQUIRE(job_.cancelled == nullptr || !*job_.cancelled, "the step was abandoned at exit");
        if (index == program_.checked_kernels_ && !spoiled_ && job_.on_checks_passed)
          job_.on_checks_passed();
        attempt(index);
      }
    } catch (...) {
      if (!spoiled_) stop_overwriting(index);
      for (const BufferPtr& output : job_.outputs) output->memory = nullptr;
      throw;
    }
    workers_.rest();
    if (!spoiled_) return;
    for (size_t output = 0; output < job_.outputs.size(); ++output)
      job_.outputs[output]->failure = spoiled_->cause(graph_.outputs()[output].value);
  }

 private:
  // Only if no failure could undo its write any more, and the job's own two references are the
  // last.
  bool can_take_over(size_t output) const {
    const BufferPtr& old = job_.previous[output];
    return program_.plan_.donated[output] &&
           job_.history.last_writes[output] <= program_.first_open_risks_[output] &&
           old.use_count() == 2 && old->memory.use_count() == 1;
  }

  void attempt(size_t index) {
    const BoundKernel& kernel = program_.kernels_[index];
    try {
      if (!spoiled_ || prepare_after_failure(kernel)) run_kernel(kernel);
    } catch (...) {
      const auto failure = std::make_shared<Failure>(std::current_exception());
      if (!spoiled_) {
        stop_overwriting(index);
        spoiled_.emplace(graph_, job_.inputs);
      }
      NodeId first = UINT32_MAX;
      for (const ValueId value : kernel.writes) {
        first = std::min(first, graph_.origin(graph_.producer(value)));
        spoiled_->spoil(value, failure);
      }
      job_.fail(first, failure);
    }
  }

  // Notes the previous values that the kernels up to this one have overwritten, and spares the
  // rest.
  void stop_overwriting(size_t last_kernel) {
    for (size_t index = 0; index < job_.outputs.size(); ++index) {
      Buffer& output = *job_.outputs[index];
      const BufferPtr& old = job_.previous[index];
      if (!old || old->memory != output.memory || output.type.bytes() == 0) continue;
      if (program_.first_writes_[index] <= last_kernel) {
        job_.overwritten.push_back(index);
      } else {
        output.memory = nullptr;
      }
    }
  }

  // False if the kernel is to be left out.
  bool prepare_after_failure(const BoundKernel& kernel) {
    const NodeId node = kernel.kernels[0].earliest_node();
    // The other replicas must not apply a kernel that this one undoes.
    if (graph_.op(node).is(kStarts) && graph_.origin(node) > job_.failed_node)
      spoiled_->spoil(graph_.result(node), job_.failure);
    const auto is_spoiled = [&](ValueId value) { return spoiled_->cause(value) != nullptr; };
    if (std::ranges::all_of(kernel.writes, is_spoiled)) return false;
    for (const ValueId value : kernel.writes) {
      const Allocation allocation = program_.plan_.allocations[value];
      if (allocation.kind != Allocation::Kind::kOutput || job_.outputs[allocation.at]->memory)
        continue;
      Buffer& output = *job_.outputs[allocation.at];
      output.memory = allocate(output.type.bytes());
      bases_[kFirstOutput + allocation.at] = output.memory.get();
    }
    return true;
  }

  void run_kernel(const BoundKernel& kernel) {
    const auto address = [&](Location location) { return bases_[location.base] + location.offset; };
    addresses_.clear();
    for (const Binding& binding : kernel.operands) {
      std::byte* start = address(binding.start);
      for (const auto& [count, bytes] : binding.shifts)
        start += *as<int64_t>(address(count)) * bytes;
      addresses_.push_back(start);
    }
    const auto run = [&] { kernel.run(addresses_.data(), workers_); };
    if (!program_.is_timed_ && !is_capturing() && !job_.torch_profile) return run();
    if (!kernel.cost) kernel.cost = cost_of(program_.plan_, kernel.kernels);
    std::optional<KernelTimer> timer;
    if (program_.is_timed_) timer.emplace(*kernel.cost);
    const int64_t held = memory_use().used - program_.plan_.arena_bytes;
    run_observed(program_.plan_, kernel.kernels, *kernel.cost, job_, held, run);
  }

  const CpuProgram& program_;
  const Graph& graph_;
  Job& job_;
  ThreadPool& workers_;
  std::vector<std::byte*> bases_, addresses_;
  Memory arena_;
  std::vector<Memory> stand_ins_;
  std::optional<SpoiledValues> spoiled_;  // From the first failure on.
};

void CpuProgram::run(Job& job) const {
  std::optional<Run> run;
  // Untouched blocks must not stay in the cache, where they would pass for memory that we have.
  const auto give_all_back = [&] {
    for (const BufferPtr& output : job.outputs) output->memory = nullptr;
    workspace_.end_threads();
    release_cached_memory();
  };
  try {
    try {
      run.emplace(*this, job);
    } catch (const std::exception&) {
      give_all_back();  // The allocator cannot reach the threads' scratch memory by itself.
      run.emplace(*this, job);
    }
  } catch (...) {
    give_all_back();
    if (largest_ == kNoValue) throw;
    rethrow_with(text("for a step whose largest value is {}",
                      print_node(plan_.graph, plan_.graph.producer(largest_))));
  }
  run->run_kernels();
}

}  // namespace

std::shared_ptr<const Program> make_program(Plan plan, Workspace& workspace) {
  return std::make_shared<CpuProgram>(std::move(plan), workspace);
}

}  // namespace markstep::cpu
