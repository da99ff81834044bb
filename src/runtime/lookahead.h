// Lets a read of the loss run the backward pass too, before the script has asked for it.
//
// Some of a back end's savings need both passes in one program, such as leaving out the rows of
// padding. Steps repeat, so a read can run what followed it last time. Its job changes nothing, and
// the trace stays whole. If the script then records exactly those nodes with those scalars, their
// results are there already. Otherwise only the value that was read is kept, and the forward pass
// runs again.
//
// To learn a forecast, one read is a probe. It computes only its own value and leaves the trace
// whole, so that we see the forward pass and what follows it in one graph.
//
// The caller holds the device's lock.
#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "runtime/forecast.h"
#include "runtime/trace_splitter.h"

namespace markstep {

class Lookahead {
 public:
  struct Attempt {
    uint64_t key;
    ReadPoint read;
    std::shared_ptr<const Forecast> forecast;  // Null in a probe.
    std::vector<Element> scalars = {};         // Those that the forecast's job ran with.
    SpeculativeRead results = {};
  };

  explicit Lookahead(Trace& trace) : trace_(trace) {}

  // The job to run in place of `plan`, whose graph is left in `graph`. Empty if the plan is better.
  std::optional<std::pair<Job, Attempt>> start(JobNumber number, const ReadPlan& plan,
                                               const Backend& backend, Graph& graph);
  // Call it once that job has ended.
  void finish(Attempt attempt);
  // The value of a storage that was read this way and is still pending. Otherwise null.
  BufferPtr value_of(const StorageState& contents) const;

  // Puts the results into the trace. Call it before an update starts or ends, and before any job.
  void settle();

 private:
  // Notes a read of this trace, and tells whether it is worth a probe.
  bool wants_probe(uint64_t key);
  // Tells whether the trace has gone on in a way that can be foreseen.
  bool learn(const Attempt& attempt);
  void back_off();

  Trace& trace_;
  std::optional<Attempt> open_;
  // By the hash of the trace and the value that is read. Null for a read that was only seen.
  std::unordered_map<uint64_t, std::shared_ptr<const Forecast>> forecasts_;
  int64_t kept_nodes_ = 0;
  // A process's first reads are probed at once, so that its first steps need no more memory than
  // the later ones. After those, a read is probed only when its trace comes a second time.
  int prompt_probes_ = 2;
  int64_t hits_ = 0, paused_reads_ = 0;
  int recent_misses_ = 0;
};

}  // namespace markstep
