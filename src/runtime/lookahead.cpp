#include "runtime/lookahead.h"

#include "support/arithmetic.h"
#include "support/metrics.h"

namespace markstep {
namespace {

constexpr int64_t kMostKeptNodes = 200'000;
// A miss costs up to a step, so the next reads are ordinary ones: 8, and four times as many for
// each recent miss. A run of hits forgives one.
constexpr int64_t kFirstPause = 8, kHitsForAMiss = 64;
constexpr int kMostRecentMisses = 5;

}  // namespace

std::optional<std::pair<Job, Lookahead::Attempt>> Lookahead::start(JobNumber number,
                                                                   const ReadPlan& plan,
                                                                   const Backend& backend,
                                                                   Graph& graph) {
  const Graph& recorded = trace_.graph_;
  const ValueId read = plan.outputs[0];
  if (plan.saved_outputs == 0 || recorded.type(read).numel() != 1 || trace_.is_updating() ||
      !backend.gains_from_both_passes(recorded))
    return std::nullopt;
  if (paused_reads_ > 0) {
    --paused_reads_;
    return std::nullopt;
  }
  Attempt attempt{hash_combine(recorded.hash(), read),
                  {read, recorded.node_count(), trace_.scalars_.size(), 0},
                  nullptr};
  for (const ValueId saved : std::span(plan.outputs).last(plan.saved_outputs))
    attempt.read.activation_bytes += recorded.type(saved).bytes();
  const auto known = forecasts_.find(attempt.key);
  if (known != forecasts_.end() && known->second && known->second->starts_as(recorded, read))
    attempt.forecast = known->second;

  Job job;
  if (attempt.forecast) {
    Trace future;
    future.graph_ = attempt.forecast->graph();
    future.locations_ = attempt.forecast->locations();
    future.number_ = trace_.number_;
    future.inputs_ = trace_.inputs_;
    future.scalars_ = attempt.scalars = attempt.forecast->extend(trace_.scalars_);
    future.float_mode_ = trace_.float_mode_;
    std::tie(job, attempt.results) =
        TraceSplitter(future).speculate(number, {.outputs = attempt.forecast->outputs()}, graph);
  } else if (wants_probe(attempt.key)) {
    std::tie(job, attempt.results) =
        TraceSplitter(trace_).speculate(number, {.outputs = {read}}, graph);
  } else {
    return std::nullopt;
  }
  return std::pair(std::move(job), std::move(attempt));
}

bool Lookahead::wants_probe(uint64_t key) {
  if (++kept_nodes_ > kMostKeptNodes) {
    forecasts_.clear();
    kept_nodes_ = 0;
  }
  if (!forecasts_.try_emplace(key).second) return true;
  if (prompt_probes_ == 0) return false;
  --prompt_probes_;
  return true;
}

void Lookahead::finish(Attempt attempt) {
  if (TraceSplitter(trace_).can_commit(attempt.results)) {
    open_ = std::move(attempt);
  } else {
    back_off();
  }
}

BufferPtr Lookahead::value_of(const StorageState& contents) const {
  const bool was_read = open_ && open_->results.trace_number == trace_.number() &&
                        contents.pending == open_->read.value;
  return was_read ? open_->results.buffers[0] : nullptr;
}

void Lookahead::settle() {
  if (!open_) return;
  Attempt attempt = std::move(*open_);
  open_.reset();
  TraceSplitter splitter(trace_);
  // Collectives must keep their order among the replicas, so none ever runs ahead.
  const bool is_plain = splitter.can_commit(attempt.results) && trace_.transfers_.empty();
  if (is_plain && attempt.forecast && attempt.forecast->has_come_true(trace_, attempt.scalars)) {
    static Counter& foreseen = counter("ForecastHits");
    foreseen.add();
    if (++hits_ % kHitsForAMiss == 0 && recent_misses_ > 0) --recent_misses_;
  } else {
    if (!is_plain || !learn(attempt) || attempt.forecast) back_off();
    // The script has seen this value, so it must not be computed again with other rounding.
    attempt.results.node_count = attempt.read.node_count;
    attempt.results.values.resize(1);
    attempt.results.buffers.resize(1);
  }
  splitter.commit(attempt.results);
}

bool Lookahead::learn(const Attempt& attempt) {
  auto forecast = Forecast::learn(trace_, TraceSplitter(trace_).pending_work(), attempt.read);
  forecasts_.erase(attempt.key);
  if (!forecast) return false;
  kept_nodes_ += forecast->graph().node_count();
  forecasts_.emplace(attempt.key, std::make_shared<Forecast>(std::move(*forecast)));
  return true;
}

void Lookahead::back_off() {
  static Counter& missed = counter("ForecastMisses");
  missed.add();
  paused_reads_ = kFirstPause << (2 * recent_misses_);
  recent_misses_ = std::min(recent_misses_ + 1, kMostRecentMisses);
  prompt_probes_ = 0;
}

}  // namespace markstep
