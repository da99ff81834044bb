#include "runtime/trace.h"

#include "runtime/collective_nodes.h"
#include "runtime/torch_profile.h"
#include "support/metrics.h"
#include "support/threads.h"

namespace markstep {
namespace {

constexpr NodeId kMostNodes = 50'000;
constexpr int64_t kMostOrphanedBytes = int64_t{128} << 20;

}  // namespace

Value Trace::read(Contents& contents) {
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

void Trace::write(Contents& contents, Value value) {
  if (contents.pending == kNoValue) {
    if (written_.empty()) first_written_at_ = event_time();
    contents.slot = static_cast<uint32_t>(written_.size());
    written_.push_back(&contents);
    ++pending_count_;
  }
  contents.pending = value.id();
}

Value Trace::scalar(DType dtype, Element element) {
  scalars_.push_back(element);
  return {graph_, graph_.add(Scalar{static_cast<int32_t>(scalars_.size()) - 1, dtype}, {})};
}

void Trace::assign(Contents& contents, BufferPtr buffer) {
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

bool Trace::is_full() const {
  return graph_.node_count() >= kMostNodes || orphaned_bytes_ >= kMostOrphanedBytes;
}

void Trace::add_to_metrics() const {
  static Metric& time = metric("LazyTracing", Unit::kNanoseconds);
  static Metric& size = metric("TensorsGraphSize", Unit::kCount);
  static Metric& aliases = metric("InputOutputAliasCount", Unit::kCount);
  static Counter& buffers = counter("CreateDataHandles");
  time.add(static_cast<double>(event_time() - first_written_at_));
  size.add(graph_.node_count());
  aliases.add(static_cast<double>(std::ranges::count_if(
      graph_.outputs(), [](const Output& output) { return output.replaces >= 0; })));
  buffers.add(std::ssize(graph_.outputs()));
}

Job Trace::take_job(JobNumber number, ProgramCache& cache, Backend& backend, bool is_eager,
                    std::optional<Submission>& observed) {
  if (is_capturing() && !places_.empty()) {
    add_event({.kind = "record",
               .name = "record",
               .detail = text("{} nodes", graph_.node_count()),
               .start = first_marked_at_});
  }
  std::erase(written_, nullptr);
  for (const Contents* contents : written_) {
    const Buffer* old = contents->buffer.get();
    const bool is_input = old != nullptr && old->trace == number_;
    graph_.add_output(
        {contents->pending, is_input ? graph_.op_of(old->input).as<Input>()->index : -1});
  }
  add_to_metrics();
  Job job;
  job.number = number;
  job.is_eager = is_eager;
  job.float_mode = float_mode();
  job.torch_profile = current_torch_profile();
  job.places = std::move(places_);
  const int64_t misses = cache.misses();
  try {
    job.program = cache.get(graph_, backend, is_eager, job.places);
  } catch (...) {
    job.failure = std::make_shared<Failure>(std::current_exception());
  }
  for (size_t index = 0; index < written_.size(); ++index) {
    Contents& contents = *written_[index];
    const ValueId value = std::exchange(contents.pending, kNoValue);
    auto output = std::make_shared<Buffer>(job.program ? job.program->output_types()[index]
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
  graph_.clear();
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
