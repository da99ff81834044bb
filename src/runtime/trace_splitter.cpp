#include "runtime/trace_splitter.h"

#include <deque>

#include "runtime/ancestors.h"
#include "support/metrics.h"

namespace markstep {
namespace {

// Each read that leaves work pending copies that work, so a trace gets a budget for them. It thus
// cannot grow for ever in a loop that only reads. Reads with no op between them cost more: they are
// mostly a walk over many tensors, for which one job is better than a job for each.
constexpr int kReadBudget = 128, kCostOfRepeatedRead = 8;

// Some nodes of a trace, as a graph with inputs and scalars of its own.
struct TraceCopy {
  Graph graph;
  std::vector<BufferPtr> inputs;
  std::vector<Element> scalars;
  NodeLocations locations;
  std::vector<ValueId> mapping;     // For each of the trace's values.
  std::vector<NodeId> node_counts;  // How many nodes it has for the trace's first n.

  // A value that has a buffer in `given` becomes an input.
  TraceCopy(const Trace& trace, const Ancestors& nodes, const std::vector<BufferPtr>& given = {})
      : mapping(trace.graph().value_count(), kNoValue), node_counts{0} {
    const Graph& from = trace.graph();
    for (NodeId node = 0; node < from.node_count(); ++node) {
      if (nodes.has_node(node)) copy(trace, node);
      for (const ValueId result : from.results(node)) {
        if (!given.empty() && given[result] && nodes.has_value(result))
          mapping[result] = add_input(given[result]);
      }
      node_counts.push_back(graph.node_count());
    }
  }

  void copy(const Trace& trace, NodeId node) {
    const Graph& from = trace.graph();
    if (!trace.locations().empty()) locations.mark(graph.node_count(), trace.locations().of(node));
    if (const auto* input = from.op(node).as<Input>()) {
      mapping[from.result(node)] = add_input(trace.input_at(input->index));
    } else if (const auto* scalar = from.op(node).as<Scalar>()) {
      mapping[from.result(node)] =
          graph.add(Scalar{static_cast<int32_t>(scalars.size()), scalar->dtype}, {});
      scalars.push_back(trace.scalar_at(scalar->index));
    } else {
      copy_node(from, node, graph, mapping);
    }
  }

  ValueId add_input(const BufferPtr& buffer) {
    inputs.push_back(buffer);
    return graph.add(Input{static_cast<int32_t>(inputs.size()) - 1, buffer->type}, {});
  }
};

// The node count after the last node that starts a collective, waits for one or takes its result.
NodeId end_of_collectives(const Graph& graph) {
  const auto is_awaited = [&](ValueId value) { return graph.op_of(value).is(kWaits); };
  NodeId end = graph.node_count();
  while (end > 0 && !graph.op(end - 1).is(kStarts) && !graph.op(end - 1).is(kWaits) &&
         std::ranges::none_of(graph.inputs(end - 1), is_awaited)) {
    --end;
  }
  return end;
}

}  // namespace

PendingWork TraceSplitter::pending_work() const {
  // Collectives go into the prefix, since they could not run again after a speculative job failed.
  const NodeId barrier =
      std::max(trace_.barrier_, trace_.transfers_.empty() ? 0 : end_of_collectives(graph_));
  PendingWork work{graph_, trace_.inputs_, trace_.writes_, {}, trace_.deferred_nodes_, barrier};
  for (const StorageState* storage : trace_.written_) {
    work.storages.push_back(storage != nullptr
                                ? PendingWork::Storage{storage->pending, storage->buffer != nullptr}
                                : PendingWork::Storage{});
  }
  return work;
}

std::optional<ReadPlan> TraceSplitter::plan_read(const StorageState& read) const {
  if (trace_.read_costs_ >= kReadBudget) return std::nullopt;
  std::optional<ReadPlan> plan = markstep::plan_read(pending_work(), read.pending);
  // A failure later in the trace must be able to undo all of an unfinished update.
  if (plan && plan->prefix != 0 && trace_.update_ && trace_.update_->first_node < plan->prefix)
    return std::nullopt;
  return plan;
}

std::vector<NodeId> TraceSplitter::last_writes() const {
  std::vector<NodeId> last(trace_.written_.size());
  for (const StorageWrite& write : trace_.writes_) last[write.output] = write.node_count;
  return last;
}

Ancestors TraceSplitter::remainder(NodeId done, std::span<const ValueId> given) const {
  Ancestors nodes(graph_);
  for (const ValueId value : given) nodes.stop_at(value);
  nodes.add_fallible_nodes(done);
  const std::vector<NodeId> last = last_writes();
  for (const StorageWrite& write : trace_.writes_) {
    const StorageState* storage = trace_.written_[write.output];
    // A failure may have to bring back a value that was overwritten after `done`.
    if (storage != nullptr && (last[write.output] > done || storage->pending == write.value))
      nodes.add_value(write.value);
  }
  return nodes;
}

void TraceSplitter::keep_remainder(NodeId done, std::span<const ValueId> values,
                                   std::span<const BufferPtr> buffers) {
  std::vector<BufferPtr> given(graph_.value_count());
  for (size_t index = 0; index < values.size(); ++index) given[values[index]] = buffers[index];
  TraceCopy rest(trace_, remainder(done, values), given);

  std::erase_if(trace_.writes_, [&](const StorageWrite& write) {
    return trace_.written_[write.output] == nullptr || rest.mapping[write.value] == kNoValue;
  });
  std::vector<StorageState*> written;
  for (StorageState* storage : trace_.written_) {
    if (storage == nullptr) continue;
    storage->pending = rest.mapping[storage->pending];
    storage->slot = static_cast<uint32_t>(written.size());
    written.push_back(storage);
  }
  for (StorageWrite& write : trace_.writes_) {
    write = {trace_.written_[write.output]->slot, rest.mapping[write.value],
             rest.node_counts[write.node_count]};
  }
  trace_.written_ = std::move(written);
  // What an update recorded before a read stands, as it does if the read submits the whole trace.
  if (trace_.update_)
    trace_.update_->first_node =
        rest.node_counts[std::max<int64_t>(trace_.update_->first_node, done)];
  trace_.updates_.clear();
  trace_.barrier_ = 0;
  trace_.start_ += done;
  trace_.deferred_nodes_ = rest.node_counts[done];
  trace_.graph_ = std::move(rest.graph);
  trace_.inputs_ = std::move(rest.inputs);
  trace_.scalars_ = std::move(rest.scalars);
  trace_.locations_ = std::move(rest.locations);
  ++trace_.number_;
  trace_.orphaned_bytes_ = 0;
  for (NodeId node = 0; node < graph_.node_count(); ++node) {
    const auto* input = graph_.op(node).as<Input>();
    if (input == nullptr) continue;
    Buffer& buffer = *trace_.inputs_[input->index];
    buffer.trace = trace_.number_;
    buffer.input = graph_.result(node);
    trace_.count_if_orphaned(buffer);
  }
}

Job TraceSplitter::take_prefix(JobNumber number, NodeId end, Graph& graph) {
  // The prefix keeps its numbering, so it is a trace of its own with this one's number.
  Trace prefix;
  std::vector<ValueId> identity(graph_.value_count());
  for (NodeId node = 0; node < end; ++node) {
    copy_node(graph_, node, prefix.graph_, identity);
    if (const auto* input = graph_.op(node).as<Input>())
      prefix.inputs_.push_back(trace_.inputs_[input->index]);
  }
  prefix.number_ = trace_.number_;
  prefix.scalars_ = trace_.scalars_;
  prefix.locations_ = trace_.locations_;
  prefix.updates_ = trace_.updates_;
  prefix.transfers_ = std::exchange(trace_.transfers_, {});
  prefix.step_ = trace_.step_;
  prefix.start_ = trace_.start_;
  prefix.float_mode_ = trace_.float_mode_;
  prefix.first_marked_at_ = std::exchange(trace_.first_marked_at_, 0);

  // The prefix writes to stand-ins, since a storage can be pending in only one trace.
  std::deque<StorageState> stand_ins(trace_.written_.size());
  const auto write_in_prefix = [&](StorageState& stand_in, ValueId value, NodeId node_count) {
    prefix.write(stand_in, {prefix.graph_, value});
    prefix.writes_.back().node_count = node_count;
  };
  std::erase_if(trace_.writes_, [&](const StorageWrite& write) {
    const StorageState* storage = trace_.written_[write.output];
    if (storage == nullptr || write.node_count > end) return false;
    stand_ins[write.output].buffer = storage->buffer;
    write_in_prefix(stand_ins[write.output], write.value, write.node_count);
    return true;
  });

  // The remainder gets each computed value that it needs from the prefix as an output.
  std::vector<StorageState*> holders(prefix.graph_.value_count());
  for (StorageState& stand_in : stand_ins) {
    if (stand_in.pending != kNoValue) holders[stand_in.pending] = &stand_in;
  }
  std::vector<ValueId> values;
  for (ValueId value = 0; value < holders.size(); ++value) {
    const Op& op = graph_.op_of(value);
    if (!op.is(kSource) && (holders[value] != nullptr || !op.is(kView))) values.push_back(value);
  }
  const Ancestors rest = remainder(end, values);
  std::erase_if(values, [&](ValueId value) { return !rest.has_value(value); });
  for (const ValueId value : values) {
    if (holders[value] != nullptr) continue;
    holders[value] = &stand_ins.emplace_back();
    write_in_prefix(*holders[value], value, graph_.producer(value) + 1);
  }
  std::ranges::stable_sort(prefix.writes_, {}, &StorageWrite::node_count);

  // An input that the remainder reads must outlive the job, as if one more storage held it.
  std::vector<BufferPtr> shared;
  for (const BufferPtr& input : prefix.inputs_) {
    if (rest.has_value(input->input)) shared.push_back(input);
  }
  for (const BufferPtr& input : shared) ++input->storages;
  Job job = prefix.take_job(number, graph);
  for (const BufferPtr& input : shared) --input->storages;

  const std::vector<NodeId> later_writes = last_writes();
  for (size_t slot = 0; slot < stand_ins.size(); ++slot) {
    const BufferPtr& output = stand_ins[slot].buffer;
    if (!output) continue;
    if (slot >= trace_.written_.size()) {
      output->storages = 0;
      continue;
    }
    trace_.written_[slot]->buffer = output;
    if (later_writes[slot] == 0) trace_.forget_pending(*trace_.written_[slot]);
  }
  std::vector<BufferPtr> buffers;
  buffers.reserve(values.size());
  for (const ValueId value : values) buffers.push_back(holders[value]->buffer);
  keep_remainder(end, values, buffers);
  trace_.last_token_ = {};
  trace_.read_costs_ = 0;
  return job;
}

std::pair<Job, SpeculativeRead> TraceSplitter::speculate(JobNumber number, const ReadPlan& plan,
                                                         Graph& graph) {
  Ancestors nodes(graph_);
  nodes.add_fallible_nodes();
  for (const ValueId value : plan.outputs) nodes.add_value(value);
  TraceCopy part(trace_, nodes);
  Job job;
  for (const ValueId value : plan.outputs) {
    part.graph.add_output({part.mapping[value]});
    job.outputs.push_back(std::make_shared<Buffer>(graph_.type(value)));
  }
  graph = std::move(part.graph);
  job.inputs = std::move(part.inputs);
  job.scalars = std::move(part.scalars);
  job.locations = std::move(part.locations);
  job.previous.resize(job.outputs.size());
  job.donates_previous.resize(job.outputs.size());
  job.history.step = std::make_shared<StepOutcome>();
  job.reuse.saved_outputs = plan.saved_outputs;
  job.is_speculative = true;
  trace_.complete_job(job, number, graph);
  SpeculativeRead read{trace_.number_, graph_.node_count(), plan.outputs, job.outputs,
                       job.history.step};
  return {std::move(job), std::move(read)};
}

bool TraceSplitter::can_commit(const SpeculativeRead& read) const {
  const auto is_poisoned = [](const BufferPtr& input) { return input->failure != nullptr; };
  return read.trace_number == trace_.number_ && trace_.barrier_ == 0 &&
         read.outcome->failed_at == kNoFailure && trace_.step_->failed_at == kNoFailure &&
         std::ranges::none_of(trace_.inputs_, is_poisoned);
}

void TraceSplitter::commit(const SpeculativeRead& read) {
  if (!can_commit(read)) return;
  static Counter& reads = counter("PartialReads");
  reads.add();
  trace_.read_costs_ += read.node_count == trace_.deferred_nodes_ ? kCostOfRepeatedRead : 1;
  // A value in a shared arena stays the trace's, so that no storage can keep the arena alive.
  std::vector<const BufferPtr*> own_buffers(graph_.value_count());
  for (size_t index = 0; index < read.values.size(); ++index) {
    if (!read.buffers[index]->arena) own_buffers[read.values[index]] = &read.buffers[index];
  }
  const std::vector<NodeId> last = last_writes();
  for (size_t slot = 0; slot < last.size(); ++slot) {
    StorageState* storage = trace_.written_[slot];
    if (storage == nullptr || last[slot] > read.node_count) continue;
    if (const BufferPtr* buffer = own_buffers[storage->pending]) trace_.assign(*storage, *buffer);
  }
  keep_remainder(read.node_count, read.values, read.buffers);
}

void TraceSplitter::update_input_layouts() {
  const auto is_current = [&](const BufferPtr& input) {
    return graph_.type(input->input).layout == input->type.layout;
  };
  if (std::ranges::all_of(trace_.inputs_, is_current)) return;
  Ancestors all(graph_);
  for (NodeId node = 0; node < graph_.node_count(); ++node) all.add_node(node);
  trace_.graph_ = TraceCopy(trace_, all).graph;
}

}  // namespace markstep
