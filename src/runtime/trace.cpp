#include "runtime/trace.h"

#include "runtime/collective_nodes.h"
#include "runtime/torch_profile.h"
#include "support/metrics.h"

namespace markstep {
namespace {

constexpr NodeId kMostNodes = 50'000;
constexpr int64_t kMostOrphanedBytes = int64_t{128} << 20;

// Recording shares the most common of these, to spare an allocation for each number in a step.
Op scalar_op(int32_t index, DType dtype) {
  constexpr int32_t kSharedScalars = 1024;
  static const auto* const kOps = [] {
    auto* ops = new std::vector<Op>;
    for (int32_t each = 0; each < kSharedScalars; ++each)
      ops->emplace_back(Scalar{each, DType::kF32});
    return ops;
  }();
  return dtype == DType::kF32 && index < kSharedScalars ? (*kOps)[index] : Scalar{index, dtype};
}

}  // namespace

Value Trace::read(StorageState& contents) {
  if (contents.pending != kNoValue) return {graph_, contents.pending};
  if (!contents.buffer) return {};
  Buffer& buffer = *contents.buffer;
  if (buffer.trace != number_) {
    buffer.input = graph_.add(Input{static_cast<int32_t>(inputs_.size()), buffer.type}, {});
    buffer.trace = number_;
    inputs_.push_back(contents.buffer);
  }
  return {graph_, buffer.input};
}

void Trace::write(StorageState& contents, Value value) {
  if (contents.pending == kNoValue) {
    if (written_.empty()) first_written_at_ = event_time();
    contents.slot = static_cast<uint32_t>(written_.size());
    written_.push_back(&contents);
    ++pending_count_;
  }
  contents.pending = value.id();
  writes_.push_back({contents.slot, value.id(), graph_.node_count()});
}

Value Trace::scalar(DType dtype, Element element) {
  scalars_.push_back(element);
  return {graph_, graph_.add(scalar_op(static_cast<int32_t>(scalars_.size()) - 1, dtype), {})};
}

void Trace::assign(StorageState& contents, BufferPtr buffer) {
  if (std::exchange(contents.pending, kNoValue) != kNoValue) {
    written_[contents.slot] = nullptr;
    --pending_count_;
  }
  if (contents.buffer && contents.buffer->trace == number_) {
    orphaned_bytes_ += contents.buffer->type.bytes();
  }
  contents.buffer = std::move(buffer);
}

std::pair<Value, Value> Trace::start(std::shared_ptr<Transfer> transfer,
                                     std::span<const Value> tensors, bool keeps_positions) {
  const Value address =
      scalar(DType::kI64, Element::of(reinterpret_cast<uintptr_t>(transfer.get())));
  Values inputs{transfers_.empty() ? address : read(last_token_), address};
  inputs.append(tensors.begin(), tensors.end());
  const Value token = emit(graph_, StartTransfer{keeps_positions}, inputs);
  write(last_token_, token);
  transfers_.push_back(std::move(transfer));
  return {token, address};
}

void Trace::mark_place() {
  if (places_.empty()) first_marked_at_ = event_time();
  places_.mark(graph_.node_count(), current_place());
}

void Trace::begin_update() { update_ = {graph_.node_count(), std::this_thread::get_id()}; }

void Trace::end_update() {
  if (update_) updates_.push_back({update_->first_node, graph_.node_count()});
  update_.reset();
}

void Trace::abandon_update(const FailurePtr& failure) {
  if (!update_ || update_->thread != std::this_thread::get_id()) return;
  abandoned_ = {update_->first_node, failure};
  update_.reset();
}

bool Trace::has_fallible_nodes() const {
  for (NodeId node = 0; node < graph_.node_count(); ++node) {
    if (graph_.op(node).is(kFallible)) return true;
  }
  return false;
}

bool Trace::is_full() const {
  return graph_.node_count() >= kMostNodes || orphaned_bytes_ >= kMostOrphanedBytes;
}

void Trace::add_to_metrics() const {
  static Metric& time = metric("LazyTracing", Unit::kNanoseconds);
  static Metric& size = metric("TensorsGraphSize", Unit::kCount);
  static Metric& aliases = metric("InputOutputAliasCount", Unit::kCount);
  static Counter& buffers = counter("CreateDataHandles");
  if (!written_.empty()) time.add(static_cast<double>(event_time() - first_written_at_));
  size.add(graph_.node_count());
  aliases.add(static_cast<double>(std::ranges::count_if(
      graph_.outputs(), [](const Output& output) { return output.replaces >= 0; })));
  buffers.add(std::ssize(graph_.outputs()));
}

// Drops the storages that have died, and numbers the others as the graph's outputs.
void Trace::add_outputs() {
  std::erase_if(writes_, [&](const StorageWrite& write) { return !written_[write.output]; });
  for (StorageState* contents : written_) {
    if (contents == nullptr) continue;
    const Buffer* old = contents->buffer.get();
    const bool is_input = old != nullptr && old->trace == number_;
    contents->slot = static_cast<uint32_t>(graph_.outputs().size());
    graph_.add_output(
        {contents->pending, is_input ? graph_.op_of(old->input).as<Input>()->index : -1});
  }
  for (StorageWrite& write : writes_) write.output = written_[write.output]->slot;
  std::erase(written_, nullptr);
}

History Trace::take_history() {
  History history{writes_, std::vector<NodeId>(written_.size()), updates_, step_, start_};
  for (const StorageWrite& write : writes_) history.last_writes[write.output] = write.node_count;
  if (update_) history.updates.push_back({update_->first_node, graph_.node_count()});
  return history;
}

Job Trace::take_job(JobNumber number, ProgramCache& cache, Backend& backend, bool is_eager,
                    std::optional<Submission>& observed) {
  if (is_capturing() && !places_.empty()) {
    add_event({.kind = "record",
               .name = "record",
               .detail = text("{} nodes", graph_.node_count()),
               .start = first_marked_at_});
  }
  add_outputs();
  add_to_metrics();
  Job job;
  job.number = number;
  job.is_eager = is_eager;
  job.history = take_history();
  if (abandoned_.second) job.fail(abandoned_.first, abandoned_.second);
  job.float_mode = float_mode_;
  job.torch_profile = current_torch_profile();
  job.places = std::move(places_);
  const int64_t misses = cache.misses();
  CompileOptions options;
  try {
    options = backend.options();
    job.compiled = cache.get(graph_, backend, options, is_eager, job.places);
  } catch (...) {
    job.compiled = std::make_shared<CompiledGraph>(CompiledGraph{graph_, options});
    job.fail(graph_.node_count(), std::make_shared<Failure>(std::current_exception()));
  }
  const Program* program = job.compiled->program.get();
  for (size_t index = 0; index < written_.size(); ++index) {
    StorageState& contents = *written_[index];
    const ValueId value = std::exchange(contents.pending, kNoValue);
    auto output = std::make_shared<Buffer>(program != nullptr ? program->output_types()[index]
                                                              : graph_.type(value));
    output->job = number;
    job.previous.push_back(std::exchange(contents.buffer, output));
    job.outputs.push_back(std::move(output));
  }
  job.inputs = std::move(inputs_);
  job.scalars = std::move(scalars_);
  job.transfers = std::move(transfers_);
  if (const Observer* watcher = observer())
    observed = describe(graph_, job, cache.misses() != misses, watcher->wants_graphs);
  clear();
  return job;
}

void Trace::clear() {
  start_ += graph_.node_count();
  graph_.clear();
  writes_.clear();
  updates_.clear();
  if (update_) update_->first_node = kBeforeAllNodes;
  abandoned_ = {};
  ++number_;
  inputs_.clear();
  scalars_.clear();
  written_.clear();
  transfers_.clear();
  last_token_ = {};
  places_ = {};
  pending_count_ = 0;
  orphaned_bytes_ = 0;
}

}  // namespace markstep
