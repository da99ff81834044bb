#include "passes/schedule.h"

#include <algorithm>
#include <queue>

namespace markstep {
namespace {

// Zero if the graph starts no collective.
NodeId first_node_after_starts(const Graph& graph) {
  NodeId node = graph.node_count();
  while (node > 0 && !graph.op(node - 1).is(kStarts)) --node;
  return node;
}

class Scheduler {
 public:
  Scheduler(const Plan& plan, bool frees_early)
      : plan_(plan),
        frees_early_(frees_early),
        states_(plan.kernels.size()),
        readers_(plan.graph.value_count()),
        unread_(plan.graph.value_count()),
        outlives_(plan.graph.value_count()) {
    std::vector<bool> replaces(plan.graph.value_count());
    for (const Output& output : plan.graph.outputs()) {
      outlives_[plan.root(output.value)] = true;
      replaces[plan.root(output.value)] = output.replaces >= 0;
    }
    const NodeId first_after_starts = first_node_after_starts(plan.graph);
    for (uint32_t index = 0; index < plan.kernels.size(); ++index) {
      State& state = states_[index];
      state.recorded_at = plan.kernels[index].latest_node();
      for (const ValueId value : plan.kernels[index].writes) {
        state.gain -= plan.graph.type(value).bytes();
        // An update that ran before the old value's last reader could not be made in place.
        state.stays |= replaces[value];
      }
      // Nor could one that ran before an earlier wait, whose failure would have to undo it. Holding
      // back an update that a start may need could deadlock the replicas.
      state.follows_waits = state.stays && first_after_starts != 0 &&
                            plan.kernels[index].earliest_node() >= first_after_starts;
      for (const ValueId value : plan.kernels[index].reads) {
        if (plan.is_source(value)) continue;
        ++state.missing;
        ++unread_[value];
        readers_[value].push_back(index);
      }
    }
    for (ValueId value = 0; value < plan.graph.value_count(); ++value) credit_last_reader(value);
  }

  std::vector<uint32_t> order() {
    for (uint32_t index = 0; index < states_.size(); ++index) offer(index);
    std::vector<uint32_t> order;
    while (!ready_.empty()) {
      const uint32_t index = std::get<2>(ready_.top());
      ready_.pop();
      if (std::exchange(states_[index].done, true)) continue;
      order.push_back(index);
      complete(plan_.kernels[index]);
    }
    MS_INVARIANT(order.size() == states_.size(), "fusion made kernels wait for each other");
    return order;
  }

 private:
  struct State {
    NodeId recorded_at = 0;
    int64_t gain = 0;  // Bytes freed less bytes taken, were it to run now.
    int missing = 0;
    bool stays = false, follows_waits = false, done = false;
  };
  enum class Turn : uint8_t { kFirst, kAsRecorded, kLast };
  using Entry = std::tuple<Turn, NodeId, uint32_t>;

  void offer(uint32_t index) {
    const State& state = states_[index];
    if (state.missing != 0) return;
    const Op& op = plan_.graph.op(state.recorded_at);
    const bool hurries = op.is(kStarts) || (frees_early_ && !state.stays && state.gain > 0);
    const Turn turn = op.is(kWaits) || state.follows_waits ? Turn::kLast
                      : hurries                            ? Turn::kFirst
                                                           : Turn::kAsRecorded;
    ready_.emplace(turn, state.recorded_at, index);
  }

  void credit_last_reader(ValueId value) {
    if (unread_[value] != 1 || outlives_[value]) return;
    const uint32_t reader = *std::ranges::find_if(
        readers_[value], [&](uint32_t index) { return !states_[index].done; });
    states_[reader].gain += plan_.graph.type(value).bytes();
    offer(reader);
  }

  void complete(const FusedKernel& kernel) {
    for (const ValueId value : kernel.reads) {
      if (plan_.is_source(value)) continue;
      --unread_[value];
      credit_last_reader(value);
    }
    for (const ValueId value : kernel.writes) {
      for (const uint32_t reader : readers_[value]) {
        --states_[reader].missing;
        offer(reader);
      }
    }
  }

  const Plan& plan_;
  bool frees_early_;
  std::vector<State> states_;
  std::vector<c10::SmallVector<uint32_t, 2>> readers_;
  std::vector<uint32_t> unread_;
  std::vector<bool> outlives_;
  // A kernel may stand here twice, if it came to free more.
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready_;
};

void reorder(Plan& plan, bool frees_early) {
  std::vector<FusedKernel> kernels;
  for (const uint32_t index : Scheduler(plan, frees_early).order()) {
    kernels.push_back(std::move(plan.kernels[index]));
  }
  plan.kernels = std::move(kernels);
  plan.is_scheduled = true;
}

}  // namespace

void order_for_memory(Plan& plan) { reorder(plan, true); }
void order_as_recorded(Plan& plan) { reorder(plan, false); }

}  // namespace markstep
