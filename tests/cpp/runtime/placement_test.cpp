#include <gtest/gtest.h>

#include <algorithm>

#include "support/thread_placement.h"

namespace markstep::test {
namespace {

using ProcessorIds = std::vector<std::vector<int>>;

// Two nodes of two cores, numbered as Linux does: all first siblings, and then all second ones.
Topology two_sockets() {
  Topology machine;
  for (int core = 0; core < 4; ++core) {
    for (const int id : {core, core + 4})
      machine.processors.push_back({id, core, core / 2, core / 2});
  }
  return machine;
}

ProcessorIds places(const std::vector<int>& allowed, int threads, int Processor::* shared) {
  cpu_set_t mask = {};
  for (const int id : allowed) CPU_SET(id, &mask);
  ProcessorIds all;
  for (const cpu_set_t& set : processor_sets(two_sockets(), mask, threads, shared)) {
    all.emplace_back();
    for (int id = 0; id < 8; ++id) {
      if (CPU_ISSET(id, &set)) all.back().push_back(id);
    }
  }
  return all;
}

TEST(Topology, CountsItsPartsAndHoldsThisThreadsProcessor) {
  const Topology made_up = two_sockets();
  EXPECT_EQ(made_up.core_count(), 4);
  EXPECT_EQ(made_up.last_level_cache_count(), 2);
  EXPECT_EQ(made_up.node_count(), 2);
  EXPECT_EQ(std::ranges::count(topology().processors, sched_getcpu(), &Processor::id), 1);
  EXPECT_LT(topology().caches.l1, topology().caches.l2);
}

TEST(Placement, FollowsTheTopologyWithinTheAllowedProcessors) {
  const std::vector<int> all{0, 1, 2, 3, 4, 5, 6, 7}, first{0, 1, 4, 5}, second{2, 3, 6, 7};
  EXPECT_EQ(places(all, 4, &Processor::core), (ProcessorIds{{0, 4}, {1, 5}, {2, 6}, {3, 7}}));
  EXPECT_EQ(places(all, 4, &Processor::node), (ProcessorIds{first, first, second, second}));
  EXPECT_EQ(places(second, 4, &Processor::core), (ProcessorIds{{2, 6}, {2, 6}, {3, 7}, {3, 7}}));
  EXPECT_EQ(places({1, 2, 6}, 2, &Processor::core), (ProcessorIds{{1}, {2, 6}}));
}

TEST(Placement, LeavesThreadsAloneUnlessTheyFillTheCores) {
  for (const int threads : {2, 3, 5, 16})
    EXPECT_TRUE(places({0, 1, 2, 3, 4, 5, 6, 7}, threads, &Processor::core).empty()) << threads;
}

TEST(Placement, NeverPinsTheCallerBeforeItHasSeenTheCoresFree) {
  cpu_set_t before = {}, during = {};
  sched_getaffinity(0, sizeof before, &before);
  ThreadPlacement placement(CPU_COUNT(&before)), crowded(CPU_COUNT(&before) + 1);
  placement.begin_work();
  crowded.begin_work();
  sched_getaffinity(0, sizeof during, &during);
  EXPECT_TRUE(CPU_EQUAL(&before, &during));
  EXPECT_TRUE(crowded.is_oversubscribed());
}

TEST(CoreOwnership, NeedsQuietAndMoreOfItAfterEachDisturbance) {
  CoreOwnership ownership;
  std::vector<SchedulerTimes> totals(64);
  const auto after = [&](int64_t running_ms, int64_t waiting_ms) {
    for (SchedulerTimes& each : totals) each.running += running_ms * 1'000'000;
    totals[37].waiting += waiting_ms * 1'000'000;
    ownership.observe(totals);
    return ownership.is_owner();
  };
  EXPECT_FALSE(after(0, 0));
  EXPECT_FALSE(after(0, 0));  // As where the system keeps no statistics.
  EXPECT_FALSE(after(500, 50));
  EXPECT_TRUE(after(500, 1));
  EXPECT_FALSE(after(500, 50));
  EXPECT_FALSE(after(500, 0));
  EXPECT_TRUE(after(500, 0));
}

}  // namespace
}  // namespace markstep::test
