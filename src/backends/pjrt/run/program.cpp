#include "backends/pjrt/run/program.h"

#include <algorithm>
#include <cstring>

#include "backends/pjrt/lowering.h"
#include "backends/pjrt/module.h"
#include "backends/pjrt/run/host_nodes.h"
#include "ir/ops/indexing.h"
#include "runtime/failure_tracker.h"
#include "support/events.h"
#include "support/metrics.h"

namespace markstep::pjrt {
namespace {

constexpr NodeId kNoCheck = UINT32_MAX;

struct CompiledStage : Stage {
  Module module = {};
  ExecutablePtr executable = {};  // Null if the device has nothing to do.
  // The earliest recorded node that may still fail once the device's program has run.
  int64_t first_later_risk = kNoFailure;
};

struct StagedProgram final : Program {
  StagedProgram(Graph graph, const Accelerator& accelerator, int host_threads)
      : graph(std::move(graph)), accelerator(accelerator), host_threads(host_threads) {}

  const std::vector<Type>& output_types() const override { return types; }
  Footprint footprint() const override { return size; }
  void run(Job& job) const override;

  const Graph graph;
  const Accelerator& accelerator;
  const int host_threads;
  std::vector<CompiledStage> stages;
  std::vector<ValueId> inputs;
  std::vector<Type> types;
  Footprint size;
  size_t checked_stages = 0;  // No stage from this one on has a fallible node.
};

class StagedRun {
 public:
  StagedRun(const StagedProgram& program, Job& job)
      : program_(program),
        graph_(program.graph),
        job_(job),
        values_(graph_.value_count()),
        failures_(graph_, job) {
    for (const ValueId value : program.inputs) {
      Buffer* buffer = buffer_of(value);
      values_[value] = {buffer->memory, std::static_pointer_cast<Array>(buffer->resident), buffer};
    }
  }

  void run() {
    for (size_t index = 0; index < program_.stages.size(); ++index) {
      failures_.require_not_cancelled();
      if (index == program_.checked_stages) failures_.end_checks();
      const CompiledStage& stage = program_.stages[index];
      if (stage.executable && is_of_use(stage)) run_on_device(stage);
      for (const NodeId node : stage.host_nodes) {
        if (failures_.should_run(node, results_of(node))) attempt(node, [&] { run_on_host(node); });
      }
      for (const ValueId value : stage.last_read) values_[value] = {};
    }
    set_outputs();
    failures_.poison_outputs();
  }

 private:
  // A value may be on the host, on the device or on both.
  struct Copies {
    Memory memory;
    ArrayPtr array;
    Buffer* owner = nullptr;  // The input or the output that already has this memory.
  };

  FailurePtr cause(ValueId value) const { return failures_.cause(value); }

  c10::SmallVector<ValueId, 4> results_of(NodeId node) const {
    c10::SmallVector<ValueId, 4> results;
    for (const ValueId result : graph_.results(node)) results.push_back(result);
    return results;
  }

  void set_outputs() {
    for (size_t index = 0; index < job_.outputs.size(); ++index) {
      const ValueId value = graph_.outputs()[index].value;
      if (graph_.op_of(value).as<Scalar>() != nullptr) on_host(value);
      Buffer& output = *job_.outputs[index];
      Copies& held = values_[value];
      output.memory = held.memory;
      output.resident = held.array;
      // A clone shares its original's array, which then neither may donate. An original that no
      // storage holds any more has simply passed the array on.
      Buffer* other = std::exchange(held.owner, &output);
      if (other != nullptr && !has_passed_on(*other, index))
        output.is_aliased = other->is_aliased = true;
    }
  }

  bool has_passed_on(const Buffer& original, size_t output) const {
    return &original == job_.previous[output].get() && job_.donates_previous[output] &&
           original.is_unshared();
  }

  bool is_of_use(const CompiledStage& stage) const {
    const auto is_sound = [&](ValueId value) { return !cause(value); };
    return std::ranges::any_of(stage.exports, is_sound) ||
           std::ranges::any_of(stage.module.checks,
                               [&](NodeId node) { return is_sound(graph_.result(node)); });
  }

  Buffer* buffer_of(ValueId value) const {
    const auto* input = graph_.op_of(value).as<Input>();
    return input != nullptr ? job_.inputs[input->index].get() : nullptr;
  }

  const Memory& on_host(ValueId value) {
    Copies& held = values_[value];
    if (held.memory) return held.memory;
    const auto* scalar = graph_.op_of(value).as<Scalar>();
    if (scalar == nullptr) return held.memory = held.array->download();
    held.memory = allocate(sizeof(Element));
    std::memcpy(held.memory.get(), &job_.scalars[scalar->index], sizeof(Element));
    return held.memory;
  }

  ArrayPtr on_device(ValueId value) {
    Copies& held = values_[value];
    if (held.array) return held.array;
    const Type type = held_type(graph_.type(value));
    // A program may hold a poisoned value beside sound ones, so it still needs something to read.
    if (cause(value))
      return program_.accelerator.upload(type, std::vector<std::byte>(type.bytes() + 1).data());
    held.array = program_.accelerator.upload(type, held.memory.get());
    // A frozen parameter thus travels once.
    if (Buffer* buffer = buffer_of(value)) buffer->resident = held.array;
    return held.array;
  }

  ArrayPtr packed(const Module::Scalars& scalars) const {
    const Type type{scalars.dtype, {std::ssize(scalars.indices)}};
    const int64_t width = size_of(type.dtype);
    std::vector<std::byte> bytes(type.bytes());
    for (int64_t at = 0; at < type.shape[0]; ++at)
      std::memcpy(&bytes[at * width], &job_.scalars[scalars.indices[at]], width);
    return program_.accelerator.upload(type, bytes.data());
  }

  void run_on_device(const CompiledStage& stage) {
    const Span span("kernel", "PJRT program");
    const Module& module = stage.module;
    std::vector<ArrayPtr> arguments;
    arguments.reserve(stage.imports.size() + module.scalars.size());
    for (const ValueId value : stage.imports) arguments.push_back(on_device(value));
    for (const Module::Scalars& scalars : module.scalars) arguments.push_back(packed(scalars));
    std::vector<int64_t> kept;
    std::vector<Module::Donation> donated;
    for (const Module::Donation& donation : module.donations) {
      if (can_donate(stage, donation)) {
        donated.push_back(donation);
      } else {
        kept.push_back(static_cast<int64_t>(donation.parameter));
      }
    }
    static Counter& donations = counter("PluginDonatedBuffers");
    donations.add(std::ssize(donated));
    std::vector<ArrayPtr> results;
    NodeId first_failed = kNoCheck;
    try {
      results = stage.executable->run(arguments, kept, module.results);
      if (!module.checks.empty())
        first_failed = apply_checks(module.checks, results.back()->download());
    } catch (...) {
      for (const Module::Donation& donation : donated) {
        if (arguments[donation.parameter]->is_deleted()) move_old_value(donation.output, nullptr);
      }
      throw;
    }
    for (size_t index = 0; index < stage.exports.size(); ++index)
      values_[stage.exports[index]].array = results[index];
    const auto holds_old_value = [&](const Module::Donation& donation) {
      return graph_.producer(stage.exports[donation.result]) >= first_failed;
    };
    for (const Module::Donation& donation : module.donations) {
      if (holds_old_value(donation)) failures_.poison(stage.exports[donation.result], job_.failure);
    }
    for (const Module::Donation& donation : donated) {
      const ArrayPtr& result = results[donation.result];
      move_old_value(donation.output, holds_old_value(donation) ? result : nullptr);
      // At once, so that it is kept if a later stage cannot run.
      if (!holds_old_value(donation)) job_.outputs[donation.output]->resident = result;
    }
  }

  // The program itself keeps the old value if a check before the new one fails. No other failure
  // may be able to undo the write.
  bool can_donate(const CompiledStage& stage, const Module::Donation& donation) const {
    const std::vector<NodeId>& checks = stage.module.checks;
    const auto next =
        std::ranges::upper_bound(checks, graph_.producer(stage.exports[donation.result]));
    const int64_t risk = std::min<int64_t>(
        stage.first_later_risk, next != checks.end() ? graph_.origin(*next) : kNoFailure);
    return failures_.may_overwrite(donation.output, risk);
  }

  void move_old_value(size_t output, const ArrayPtr& array) {
    Buffer& old = *job_.previous[output];
    old.resident = array;
    if (!array && !old.memory) job_.overwritten.push_back(output);
  }

  // Returns the first that has found a bad index.
  NodeId apply_checks(std::span<const NodeId> checks, const Memory& offenders) {
    NodeId first_failed = kNoCheck;
    const auto* offender = reinterpret_cast<const int64_t*>(offenders.get());
    for (const NodeId node : checks) {
      const CheckIndices& rule = *graph_.op(node).as<CheckIndices>();
      const std::span found(offender++, 1);
      if (found[0] == rule.allowed) continue;
      first_failed = std::min(first_failed, node);
      if (const FailurePtr earlier = cause(graph_.result(node))) {
        failures_.fail(results_of(node), earlier);
      } else {
        attempt(node, [&] { rule.check(found); });
      }
    }
    return first_failed;
  }

  void run_on_host(NodeId node) {
    const Op& op = graph_.op(node);
    const Span span("kernel", is_capturing() ? op.name() : "",
                    job_.locations.of(graph_.origin(node)));
    std::vector<std::byte*> addresses;
    for (const ValueId input : graph_.inputs(node)) addresses.push_back(on_host(input).get());
    for (const ValueId result : graph_.results(node)) {
      values_[result].memory = allocate(graph_.type(result).bytes());
      addresses.push_back(values_[result].memory.get());
    }
    run_host_node(graph_, node, addresses.data(), program_.host_threads);
  }

  // If `work` raises, the node's results are poisoned.
  void attempt(NodeId node, const auto& work) {
    try {
      work();
    } catch (...) {
      failures_.fail(results_of(node), std::make_shared<Failure>(std::current_exception()));
    }
  }

  const StagedProgram& program_;
  const Graph& graph_;
  Job& job_;
  std::vector<Copies> values_;
  FailureTracker failures_;
};

void StagedProgram::run(Job& job) const { StagedRun(*this, job).run(); }

void find_risks(StagedProgram& program) {
  int64_t first = kNoFailure;
  const auto add = [&](std::span<const NodeId> nodes) {
    for (const NodeId node : nodes) {
      if (program.graph.op(node).is(kFallible))
        first = std::min<int64_t>(first, program.graph.origin(node));
    }
  };
  for (size_t index = program.stages.size(); index-- > 0;) {
    CompiledStage& stage = program.stages[index];
    add(stage.host_nodes);
    stage.first_later_risk = first;
    add(stage.module.checks);
    if (first != kNoFailure) program.checked_stages = std::max(program.checked_stages, index + 1);
  }
}

}  // namespace

std::shared_ptr<const Program> make_program(Graph graph, const Accelerator& accelerator,
                                            Executables& executables, std::string_view precision,
                                            int host_threads) {
  auto program = std::make_shared<StagedProgram>(std::move(graph), accelerator, host_threads);
  const Graph& held = program->graph;
  for (NodeId node = 0; node < held.node_count(); ++node) {
    if (held.op(node).as<Input>() != nullptr) program->inputs.push_back(held.result(node));
  }
  for (const Output& output : held.outputs()) program->types.push_back(held.type(output.value));
  for (Stage& each : cut_into_stages(held)) {
    CompiledStage& stage = program->stages.emplace_back(CompiledStage{std::move(each)});
    if (stage.device_nodes.empty()) continue;
    stage.module = write_module(held, stage, precision);
    stage.executable = executables.get(std::exchange(stage.module.text, {}));
    const Program::Footprint part = stage.executable->footprint();
    Program::Footprint& whole = program->size;
    whole = {whole.reused_bytes + part.reused_bytes,
             std::max(whole.temporary_bytes, part.temporary_bytes),
             whole.own_bytes + part.own_bytes};
  }
  find_risks(*program);
  return program;
}

}  // namespace markstep::pjrt
