#include "cpu/program.h"

#include <algorithm>

#include "cpu/kernel_events.h"
#include "cpu/sweep.h"
#include "graph/print.h"
#include "support/events.h"
#include "support/switches.h"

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

struct BoundStep {
  Kernel kernel;
  std::vector<Binding> operands;
  std::vector<ValueId> writes;
  std::span<const Step> steps;
  mutable std::optional<KernelCost> cost = {};  // Once something has asked for it.
};

class CpuProgram final : public Program {
 public:
  CpuProgram(Plan plan, Workshop& workshop)
      : plan_(std::move(plan)), workshop_(workshop), first_writes_(plan_.donated.size(), SIZE_MAX) {
    for (const Output& output : plan_.graph.outputs())
      output_types_.push_back(plan_.graph.type(output.value));
    for (size_t first = 0, count = 0; first < plan_.steps.size(); first += count) {
      count = sweep_length(plan_, first);
      add_steps(plan_, std::span(plan_.steps).subspan(first, count));
    }
  }

  const std::vector<Type>& output_types() const override { return output_types_; }

  Footprint footprint() const override {
    Footprint found{0, plan_.arena_bytes, std::ssize(steps_) * int64_t{sizeof(BoundStep)}};
    for (size_t index = 0; index < output_types_.size(); ++index) {
      if (plan_.donated[index]) found.reused_bytes += output_types_[index].bytes();
    }
    return found;
  }

  void run(Job& job) const override;

 private:
  class Run;

  void add_steps(const Plan& plan, std::span<const Step> steps) {
    std::vector<ValueId> writes;
    for (const Step& step : steps)
      writes.insert(writes.end(), step.writes.begin(), step.writes.end());
    const auto is_empty = [&](ValueId value) { return plan.graph.type(value).numel() == 0; };
    if (!plan.graph.op(steps[0].nodes[0]).is(kFallible) && std::ranges::all_of(writes, is_empty))
      return;
    for (const ValueId value : writes) {
      if (largest_ == kNoValue ||
          plan.graph.type(value).bytes() > plan.graph.type(largest_).bytes()) {
        largest_ = value;
      }
      const Home home = plan.homes[value];
      if (home.kind != Home::Kind::kOutput) continue;
      first_writes_[home.at] = std::min(first_writes_[home.at], steps_.size());
    }
    StepKernel built = build_sweep(plan, steps);
    BoundStep bound{std::move(built.kernel), {}, std::move(writes), steps};
    bound.operands.reserve(built.operands.size());
    for (const ValueId operand : built.operands) bound.operands.push_back(bind(plan, operand));
    steps_.push_back(std::move(bound));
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
    const Home home = plan.homes[root];
    if (home.kind == Home::Kind::kOutput) return {kFirstOutput + static_cast<size_t>(home.at), 0};
    return {kArena, home.at};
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
  Workshop& workshop_;
  const bool is_timed_ = switches::kKernelTimes.enabled();
  std::vector<size_t> first_writes_;  // The step that first writes to each output's buffer.
  std::vector<Type> output_types_;
  std::vector<Element> constants_;
  std::vector<BoundStep> steps_;
  ValueId largest_ = kNoValue;
};

class CpuProgram::Run {
 public:
  Run(const CpuProgram& program, Job& job)
      : program_(program),
        graph_(program.plan_.graph),
        job_(job),
        workers_(program.workshop_.workers(program.plan_.target.threads)) {
    bases_ = {program.workshop_.arena(program.plan_.arena_bytes),
              reinterpret_cast<std::byte*>(job.scalars.data()),
              reinterpret_cast<std::byte*>(const_cast<Element*>(program.constants_.data()))};
    for (size_t index = 0; index < job.outputs.size(); ++index) {
      Buffer& output = *job.outputs[index];
      output.memory =
          can_take_over(index) ? job.previous[index]->memory : allocate(output.type.bytes());
      bases_.push_back(output.memory.get());
    }
    for (const BufferPtr& input : job.inputs) {
      // A kernel may fuse a spoiled value with sound ones, so it still needs something to read.
      if (input->failure) stand_ins_.push_back(allocate(input->type.bytes()));
      bases_.push_back((input->failure ? stand_ins_.back() : input->memory).get());
    }
    if (!stand_ins_.empty()) spread_failures(0);
  }

  void run_steps() {
    for (size_t index = 0; index < program_.steps_.size(); ++index) {
      MS_REQUIRE(job_.cancelled == nullptr || !*job_.cancelled, "the step was abandoned at exit");
      const BoundStep& step = program_.steps_[index];
      const auto is_spoiled = [&](ValueId value) { return failures_[value] != nullptr; };
      if (!failures_.empty() && std::ranges::all_of(step.writes, is_spoiled)) continue;
      try {
        run_step(step);
      } catch (...) {
        const auto failure = std::make_shared<Failure>(std::current_exception());
        if (!job_.failure) job_.failure = failure;
        failures_.resize(graph_.value_count());
        for (const ValueId value : step.writes) failures_[value] = failure;
        spread_failures(index + 1);
      }
    }
    workers_.rest();
  }

 private:
  // Only if the job's own two references are the last.
  bool can_take_over(size_t output) const {
    const BufferPtr& old = job_.previous[output];
    return program_.plan_.donated[output] && old.use_count() == 2 && old->memory.use_count() == 1;
  }

  void run_step(const BoundStep& step) {
    const auto address = [&](Location location) { return bases_[location.base] + location.offset; };
    addresses_.clear();
    for (const Binding& binding : step.operands) {
      std::byte* start = address(binding.start);
      for (const auto& [count, bytes] : binding.shifts)
        start += *as<int64_t>(address(count)) * bytes;
      addresses_.push_back(start);
    }
    const auto run = [&] { step.kernel(addresses_.data(), workers_); };
    if (!program_.is_timed_ && !is_capturing() && !job_.torch_profile) return run();
    if (!step.cost) step.cost = cost_of(program_.plan_, step.steps);
    std::optional<KernelTimer> timer;
    if (program_.is_timed_) timer.emplace(*step.cost);
    const int64_t held = memory_use().used - program_.workshop_.arena_bytes();
    run_observed(program_.plan_, step.steps, *step.cost, job_, held, run);
  }

  // Marks all that depends on a spoiled value, and keeps spoiled outputs off their old values.
  void spread_failures(size_t next_step) {
    failures_.resize(graph_.value_count());
    for (NodeId node = 0; node < graph_.node_count(); ++node) {
      const auto* input = graph_.op(node).as<Input>();
      FailurePtr failure = input != nullptr ? job_.inputs[input->index]->failure : nullptr;
      for (const ValueId value : graph_.inputs(node)) {
        if (!failure) failure = failures_[value];
      }
      for (const ValueId value : graph_.results(node)) {
        if (failure) failures_[value] = failure;
      }
    }
    for (size_t index = 0; index < job_.outputs.size(); ++index) {
      Buffer& output = *job_.outputs[index];
      BufferPtr& old = job_.previous[index];
      output.failure = failures_[graph_.outputs()[index].value];
      if (!output.failure || !old || old->memory != output.memory) continue;
      if (program_.first_writes_[index] < next_step) {
        old = nullptr;  // Only a kernel that ran out of memory midway can bring this about.
      } else {
        output.memory = allocate(output.type.bytes());
        bases_[kFirstOutput + index] = output.memory.get();
      }
    }
  }

  const CpuProgram& program_;
  const Graph& graph_;
  Job& job_;
  Workers& workers_;
  std::vector<std::byte*> bases_, addresses_;
  std::vector<Memory> stand_ins_;
  std::vector<FailurePtr> failures_;  // Of each value; empty until the first.
};

void CpuProgram::run(Job& job) const {
  std::optional<Run> run;
  try {
    run.emplace(*this, job);
  } catch (...) {
    if (largest_ == kNoValue) throw;
    rethrow_with(text("for a step whose largest value is {}",
                      print_node(plan_.graph, plan_.graph.producer(largest_))));
  }
  run->run_steps();
}

}  // namespace

std::shared_ptr<const Program> make_program(Plan plan, Workshop& workshop) {
  return std::make_shared<CpuProgram>(std::move(plan), workshop);
}

}  // namespace markstep::cpu
