#include "passes/schedule.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <set>

#include "ir/ops/collectives.h"

namespace markstep {
namespace {

// Copying a smaller buffer costs too little to change the order for.
constexpr int64_t kLeastLargeBytes = int64_t{64} << 10;

// A kernel that touches less memory than this can keep only a few threads busy.
constexpr int64_t kMostSideBySideBytes = int64_t{512} << 10;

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
        outlives_(plan.graph.value_count()),
        is_donated_(plan.graph.value_count()),
        is_replaced_(plan.graph.value_count()) {
    find_reused_inputs();
    std::vector<bool> replaces(plan.graph.value_count());
    for (const Output& output : plan.graph.outputs()) {
      outlives_[plan.root(output.value)] = true;
      replaces[plan.root(output.value)] = output.replaces >= 0;
    }
    const NodeId first_after_starts = first_node_after_starts(plan.graph);
    for (uint32_t index = 0; index < plan.kernels.size(); ++index) {
      State& state = states_[index];
      state.due_at = state.recorded_at = plan.kernels[index].latest_node();
      for (const ValueId value : plan.kernels[index].writes) {
        state.gain -= plan.graph.type(value).bytes();
        // An update that ran before the old value's last reader could not be made in place.
        state.is_update |= replaces[value];
      }
      // Nor could one that ran before an earlier wait, whose failure would have to undo it. Holding
      // back an update that a start may need could deadlock the replicas.
      state.runs_last = state.is_update && first_after_starts != 0 &&
                        plan.kernels[index].earliest_node() >= first_after_starts;
      for (const ValueId value : plan.kernels[index].reads) {
        if (!plan.is_source(value)) ++state.missing;
        if (can_be_freed(value)) ++unread_[value];
        readers_[value].push_back(index);
      }
    }
    if (frees_early) {
      adjust_recorded_order(first_after_starts != 0);
      find_wave_members();
      advance_late_producers();
    }
    for (ValueId value = 0; value < plan.graph.value_count(); ++value) credit_last_reader(value);
  }

  std::vector<uint32_t> order() {
    for (uint32_t index = 0; index < states_.size(); ++index) offer(index);
    std::vector<uint32_t> order;
    while (!ready_.empty()) {
      const uint32_t index = std::get<2>(ready_.top());
      ready_.pop();
      if (states_[index].done) continue;
      for (const uint32_t member : take_wave(index)) {
        states_[member].done = true;
        ready_for_wave_.erase({states_[member].due_at, member});  // It may have been offered again.
        order.push_back(member);
        complete(plan_.kernels[member]);
        for (const uint32_t follower : states_[member].followers) {
          --states_[follower].missing;
          offer(follower);
        }
      }
    }
    MS_INVARIANT(order.size() == states_.size(), "fusion made kernels wait for each other");
    return order;
  }

 private:
  struct State {
    NodeId recorded_at = 0;
    NodeId due_at = 0;  // Its position in the order, which may be moved to its first reader's.
    int64_t gain = 0;   // Bytes freed less bytes taken, were it to run now.
    int missing = 0;
    bool is_update = false;  // It writes an output that may overwrite an input.
    bool runs_first = false, runs_last = false, joins_waves = false, done = false;
    std::vector<uint32_t> followers = {};  // They wait for it, though they read nothing of it.
  };
  enum class Turn : uint8_t { kFirst, kAsRecorded, kLast };
  using Entry = std::tuple<Turn, NodeId, uint32_t>;

  int64_t bytes(ValueId value) const { return plan_.graph.type(value).bytes(); }
  bool can_be_freed(ValueId value) const { return !plan_.is_source(value) || is_donated_[value]; }

  void find_reused_inputs() {
    const std::unordered_map<int32_t, ValueId> inputs = input_values(plan_.graph);
    const auto mark = [&](std::vector<bool>& flags, int32_t index) {
      if (const auto found = inputs.find(index); found != inputs.end()) flags[found->second] = true;
    };
    for (const Output& output : plan_.graph.outputs()) mark(is_replaced_, output.replaces);
    for (const DonatedBlock& block : plan_.reuse.donated_blocks) {
      for (const DonatedBlock::Input& input : block.inputs) mark(is_donated_, input.index);
    }
  }

  void adjust_recorded_order(bool has_collectives) {
    // A fused kernel may read what a kernel with a later last node writes, but that is rare, and
    // only makes the adjustments below miss a kernel.
    std::vector<uint32_t> kernels(states_.size());
    std::iota(kernels.begin(), kernels.end(), 0);
    std::ranges::sort(kernels, {}, [&](uint32_t index) { return states_[index].recorded_at; });
    hurry_checks(kernels);
    has_collectives ? pace_gathers(kernels) : delay_in_place_writes(kernels);
    if (!plan_.reuse.donated_blocks.empty()) delay_recomputations(kernels);
  }

  // No input can be overwritten while an earlier op may still fail. So a check of indices runs
  // first, with the kernels that compute the indices.
  void hurry_checks(const std::vector<uint32_t>& kernels) {
    std::vector<bool> is_light(states_.size()), is_made_lightly(plan_.graph.value_count());
    for (const uint32_t index : kernels) {
      const FusedKernel& kernel = plan_.kernels[index];
      const auto is_index = [&](ValueId value) {
        return is_integer(plan_.graph.type(value).dtype) ||
               plan_.graph.type(value).dtype == DType::kBool;
      };
      const auto is_ready_early = [&](ValueId value) {
        return plan_.is_source(value) ? !is_replaced_[value] || bytes(value) < kLeastLargeBytes
                                      : static_cast<bool>(is_made_lightly[value]);
      };
      is_light[index] = !kernel.is(plan_.graph, kStarts) && !kernel.is(plan_.graph, kWaits) &&
                        std::ranges::all_of(kernel.writes, is_index) &&
                        std::ranges::all_of(kernel.reads, is_ready_early);
      for (const ValueId value : kernel.writes) is_made_lightly[value] = is_light[index];
    }
    for (const uint32_t index : std::views::reverse(kernels)) {
      const FusedKernel& kernel = plan_.kernels[index];
      if (!is_light[index]) continue;
      states_[index].runs_first = kernel.is(plan_.graph, kFallible);
      for_each_reader(kernel,
                      [&](const State& reader) { states_[index].runs_first |= reader.runs_first; });
    }
  }

  // A sharded step could start to gather all its layers at once. So a large gather, and the work
  // that only prepares it, follow the wait for the one before. One layer then travels while the
  // last computes.
  void pace_gathers(const std::vector<uint32_t>& kernels) {
    constexpr uint32_t kNone = UINT32_MAX;
    const Graph& graph = plan_.graph;
    std::vector<uint32_t> leaders(states_.size(), kNone);
    uint32_t last_wait = kNone;
    bool is_gathering = false;
    for (const uint32_t index : kernels) {
      const NodeId node = states_[index].recorded_at;
      if (graph.op(node).is(kWaits) && std::exchange(is_gathering, false)) last_wait = index;
      const auto* start = graph.op(node).as<StartCollective>();
      if (start == nullptr) continue;
      // Its peer may need a message before it can join the gather that the message would wait for.
      if (start->collective.kind == Collective::Kind::kMessage) return;
      is_gathering = start->collective.kind == Collective::Kind::kAllGather &&
                     bytes(graph.inputs(node).back()) >= kLeastLargeBytes;
      if (is_gathering) leaders[index] = last_wait;
    }
    for (const uint32_t index : std::views::reverse(kernels)) {
      const FusedKernel& kernel = plan_.kernels[index];
      if (!kernel.is(graph, kStarts) && !kernel.is(graph, kFallible))
        leaders[index] = first_leader_of_readers(kernel, leaders).value_or(kNone);
      if (leaders[index] == kNone) continue;
      states_[leaders[index]].followers.push_back(index);
      ++states_[index].missing;
    }
  }

  // Nothing unless every reader has a leader.
  std::optional<uint32_t> first_leader_of_readers(const FusedKernel& kernel,
                                                  const std::vector<uint32_t>& leaders) const {
    std::optional<uint32_t> first;
    for (const ValueId value : kernel.writes) {
      for (const uint32_t reader : readers_[value]) {
        const uint32_t leader = leaders[reader];
        if (leader >= states_.size()) return std::nullopt;
        if (!first || states_[leader].recorded_at < states_[*first].recorded_at) first = leader;
      }
    }
    return first;
  }

  // Writing a part of a large input must not copy the rest. So the write waits, as long as other
  // work is ready, for the old value's later readers and for the later ops that may fail.
  void delay_in_place_writes(const std::vector<uint32_t>& kernels) {
    bool precedes_fallible = false;
    for (const uint32_t index : std::views::reverse(kernels)) {
      const FusedKernel& kernel = plan_.kernels[index];
      State& state = states_[index];
      const auto is_later = [&](uint32_t other) {
        return states_[other].recorded_at > state.recorded_at;
      };
      for (const auto [written, read] : kernel.overwrites) {
        if (kernel.core && kernel.loop.empty() && is_replaced_[read] &&
            bytes(read) >= kLeastLargeBytes) {
          state.runs_last |= precedes_fallible || std::ranges::any_of(readers_[read], is_later);
        }
      }
      precedes_fallible |= kernel.is(plan_.graph, kFallible) && !state.runs_first;
    }
  }

  // After a read, the graph starts with loops that compute the forward pass's cheap values again
  // from its saved ones. Each runs just before its first reader, so they are not all stored at
  // once.
  void delay_recomputations(const std::vector<uint32_t>& kernels) {
    std::vector<bool> is_saved = is_donated_, recomputes(states_.size());
    for (const uint32_t index : kernels) {
      const FusedKernel& kernel = plan_.kernels[index];
      const auto is_from_saved = [&](ValueId value) { return static_cast<bool>(is_saved[value]); };
      const auto is_there = [&](ValueId value) {
        return is_saved[value] || plan_.is_source(value) || bytes(value) < kLeastLargeBytes;
      };
      recomputes[index] = !kernel.core && !states_[index].is_update &&
                          std::ranges::any_of(kernel.reads, is_from_saved) &&
                          std::ranges::all_of(kernel.reads, is_there);
      for (const ValueId value : kernel.writes) is_saved[value] = recomputes[index];
    }
    for (const uint32_t index : std::views::reverse(kernels)) {
      if (!recomputes[index]) continue;
      NodeId first_use = UINT32_MAX;
      for_each_reader(plan_.kernels[index],
                      [&](const State& reader) { first_use = std::min(first_use, reader.due_at); });
      if (first_use != UINT32_MAX) states_[index].due_at = first_use;
    }
  }

  // A loop of the forward pass may have taken in a small node of the backward pass. It is still due
  // before its first reader, or all the work that is ready would run while that reader waits.
  void advance_late_producers() {
    std::vector<uint32_t> advanced(states_.size());
    std::iota(advanced.begin(), advanced.end(), 0);
    std::ranges::sort(advanced, std::greater(),
                      [&](uint32_t each) { return states_[each].due_at; });
    std::vector<uint32_t> writers(plan_.graph.value_count());
    for (const uint32_t index : advanced) {
      for (const ValueId value : plan_.kernels[index].writes) writers[value] = index;
    }
    while (!advanced.empty()) {
      const uint32_t reader = advanced.back();
      advanced.pop_back();
      for (const ValueId value : plan_.kernels[reader].reads) {
        State& writer = states_[writers[value]];
        if (plan_.is_source(value) || writer.is_update || writer.due_at <= states_[reader].due_at)
          continue;
        writer.due_at = states_[reader].due_at;
        advanced.push_back(writers[value]);
      }
    }
  }

  // A loop that reads only the program's inputs stays where it is. Most belong to the optimizer,
  // whose loops are neighbours already.
  void find_wave_members() {
    const auto is_source = [&](ValueId value) { return plan_.is_source(value); };
    for (uint32_t index = 0; index < states_.size(); ++index) {
      const FusedKernel& kernel = plan_.kernels[index];
      State& state = states_[index];
      state.joins_waves = may_run_side_by_side(plan_, kernel) && !state.is_update &&
                          !state.runs_last && state.due_at == state.recorded_at &&
                          (kernel.core || !std::ranges::all_of(kernel.reads, is_source));
    }
  }

  // A small kernel takes along the other small ones that are ready. The layers of parallel branches
  // thus become neighbours, which the back end runs side by side.
  c10::SmallVector<uint32_t, 8> take_wave(uint32_t first) {
    c10::SmallVector<uint32_t, 8> wave{first};
    if (!states_[first].joins_waves) return wave;
    ready_for_wave_.erase({states_[first].due_at, first});
    while (!ready_for_wave_.empty() && std::ssize(wave) < plan_.target.threads)
      wave.push_back(ready_for_wave_.extract(ready_for_wave_.begin()).value().second);
    return wave;
  }

  void for_each_reader(const FusedKernel& kernel, const auto& visit) const {
    for (const ValueId value : kernel.writes) {
      for (const uint32_t reader : readers_[value]) visit(states_[reader]);
    }
  }

  void offer(uint32_t index) {
    const State& state = states_[index];
    if (state.missing != 0) return;
    const Op& op = plan_.graph.op(state.recorded_at);
    const bool hurries =
        op.is(kStarts) || state.runs_first || (frees_early_ && !state.is_update && state.gain > 0);
    const Turn turn = op.is(kWaits) || state.runs_last ? Turn::kLast
                      : hurries                        ? Turn::kFirst
                                                       : Turn::kAsRecorded;
    ready_.emplace(turn, state.due_at, index);
    if (state.joins_waves) ready_for_wave_.emplace(state.due_at, index);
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
      if (!can_be_freed(value)) continue;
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
  std::vector<bool> is_donated_, is_replaced_;  // Inputs whose memory may be reused.
  // A kernel may stand here twice, if it came to free more.
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready_;
  std::set<std::pair<NodeId, uint32_t>> ready_for_wave_;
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

bool may_run_side_by_side(const Plan& plan, const FusedKernel& kernel) {
  // Nearly every kernel can keep two threads busy, and they do best to read what was just written.
  if (plan.target.threads <= 2) return false;
  int64_t bytes = 0;
  for (const auto* values : {&kernel.reads, &kernel.writes}) {
    for (const ValueId value : *values) bytes += plan.graph.type(value).bytes();
  }
  return bytes < kMostSideBySideBytes && !kernel.is(plan.graph, kFallible) &&
         !kernel.is(plan.graph, kStarts);
}

void order_for_memory(Plan& plan) { reorder(plan, true); }
void order_as_recorded(Plan& plan) { reorder(plan, false); }

}  // namespace markstep
