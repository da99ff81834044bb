#include "pjrt/program.h"

#include <algorithm>
#include <cstring>

#include "graph/ops/indexing.h"
#include "pjrt/host_nodes.h"
#include "pjrt/lowering.h"
#include "pjrt/module.h"
#include "support/events.h"
#include "support/metrics.h"

namespace markstep::pjrt {
namespace {

struct CompiledStage : Stage {
  Module module = {};
  ExecutablePtr executable = {};  // Null if the device has nothing to do.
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
};

class StagedRun {
 public:
  StagedRun(const StagedProgram& program, Job& job)
      : program_(program), graph_(program.graph), job_(job), values_(graph_.value_count()) {
    bool has_failure = false;
    for (const ValueId value : program.inputs) {
      const Buffer* buffer = buffer_of(value);
      values_[value] = {buffer->memory, std::static_pointer_cast<Array>(buffer->resident),
                        buffer->failure};
      has_failure |= buffer->failure != nullptr;
    }
    if (has_failure) spread_failures();
  }

  void run() {
    for (const CompiledStage& stage : program_.stages) {
      if (stage.executable) attempt(stage.exports, [&] { run_on_device(stage); });
      for (const NodeId node : stage.host_nodes) {
        if (values_[graph_.result(node)].failure) continue;
        attempt(graph_.results(node), [&] { run_on_host(node); });
      }
      for (const ValueId value : stage.last_read) {
        values_[value].memory = nullptr;
        values_[value].array = nullptr;
      }
    }
    for (size_t index = 0; index < job_.outputs.size(); ++index) {
      const ValueId value = graph_.outputs()[index].value;
      if (graph_.op_of(value).as<Scalar>() != nullptr) on_host(value);
      Buffer& output = *job_.outputs[index];
      output.memory = values_[value].memory;
      output.resident = values_[value].array;
      output.failure = values_[value].failure;
    }
  }

 private:
  // A value may be on both sides.
  struct Whereabouts {
    Memory memory;
    ArrayPtr array;
    FailurePtr failure;
  };

  Buffer* buffer_of(ValueId value) const {
    const auto* input = graph_.op_of(value).as<Input>();
    return input != nullptr ? job_.inputs[input->index].get() : nullptr;
  }

  const Memory& on_host(ValueId value) {
    Whereabouts& held = values_[value];
    if (held.memory) return held.memory;
    const auto* scalar = graph_.op_of(value).as<Scalar>();
    if (scalar == nullptr) return held.memory = held.array->download();
    held.memory = allocate(sizeof(Element));
    std::memcpy(held.memory.get(), &job_.scalars[scalar->index], sizeof(Element));
    return held.memory;
  }

  ArrayPtr on_device(ValueId value) {
    Whereabouts& held = values_[value];
    if (held.array) return held.array;
    const Type type = held_type(graph_.type(value));
    // A program may hold a spoiled value beside sound ones, so it still needs something to read.
    if (held.failure)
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
      if (can_donate(donation.output, arguments[donation.parameter])) {
        donated.push_back(donation);
      } else {
        kept.push_back(static_cast<int64_t>(donation.parameter));
      }
    }
    static Counter& donations = counter("PluginDonatedBuffers");
    donations.add(std::ssize(donated));
    std::vector<ArrayPtr> results;
    try {
      results = stage.executable->run(arguments, kept, module.results);
      if (!module.checks.empty()) apply_checks(module.checks, results.back()->download());
    } catch (...) {
      for (const Module::Donation& donation : donated) {
        if (arguments[donation.parameter]->is_deleted()) move_old_value(donation.output, nullptr);
      }
      throw;
    }
    for (size_t index = 0; index < stage.exports.size(); ++index)
      values_[stage.exports[index]].array = results[index];
    for (const Module::Donation& donation : donated) {
      const bool is_spoiled = values_[stage.exports[donation.result]].failure != nullptr;
      move_old_value(donation.output, is_spoiled ? results[donation.result] : nullptr);
    }
  }

  // Only if the last references are this run's own: to the buffer as an input and as an old value,
  // and to the array from the buffer, `values_` and the arguments.
  bool can_donate(size_t output, const ArrayPtr& array) const {
    const BufferPtr& old = job_.previous[output];
    return !values_[graph_.outputs()[output].value].failure && old.use_count() == 2 &&
           old->resident == array && array.use_count() == 3;
  }

  void move_old_value(size_t output, const ArrayPtr& array) {
    BufferPtr& old = job_.previous[output];
    old->resident = array;
    if (!array && !old->memory) old = nullptr;
  }

  void apply_checks(std::span<const NodeId> checks, const Memory& offenders) {
    const auto* offender = reinterpret_cast<const int64_t*>(offenders.get());
    for (const NodeId node : checks) {
      const std::span found(offender++, 1);
      if (values_[graph_.result(node)].failure) continue;
      attempt(graph_.results(node), [&] { graph_.op(node).as<CheckIndices>()->check(found); });
    }
  }

  void run_on_host(NodeId node) {
    const Op& op = graph_.op(node);
    const Span span("kernel", is_capturing() ? op.name() : "", job_.places.of(graph_.origin(node)));
    std::vector<std::byte*> addresses;
    for (const ValueId input : graph_.inputs(node)) addresses.push_back(on_host(input).get());
    for (const ValueId result : graph_.results(node)) {
      values_[result].memory = allocate(graph_.type(result).bytes());
      addresses.push_back(values_[result].memory.get());
    }
    run_host_node(graph_, node, addresses.data(), program_.host_threads);
  }

  // If `work` raises, its results are spoiled, and so is all that depends on them.
  void attempt(const auto& results, const auto& work) {
    try {
      MS_REQUIRE(job_.cancelled == nullptr || !*job_.cancelled, "the step was abandoned at exit");
      work();
    } catch (...) {
      const auto failure = std::make_shared<Failure>(std::current_exception());
      if (!job_.failure) job_.failure = failure;
      for (const ValueId value : results) values_[value].failure = failure;
      spread_failures();
    }
  }

  void spread_failures() {
    for (NodeId node = 0; node < graph_.node_count(); ++node) {
      for (const ValueId input : graph_.inputs(node)) {
        if (!values_[input].failure) continue;
        for (const ValueId value : graph_.results(node)) {
          if (!values_[value].failure) values_[value].failure = values_[input].failure;
        }
      }
    }
  }

  const StagedProgram& program_;
  const Graph& graph_;
  Job& job_;
  std::vector<Whereabouts> values_;
};

void StagedProgram::run(Job& job) const { StagedRun(*this, job).run(); }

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
  return program;
}

}  // namespace markstep::pjrt
