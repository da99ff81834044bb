#include <gtest/gtest.h>

#include <stdexcept>

#include "support/faults.h"
#include "support/thread_team.h"

namespace markstep::test {
namespace {

TEST(ThreadPool, RunEachTaskOnceAwakeOrAsleep) {
  ThreadPool workers(4);
  for (int round = 0; round < 2000; ++round) {
    std::vector<int> runs(round % 23);
    workers.run(std::ssize(runs), [&](int64_t task, Scratch& /*scratch*/) { ++runs[task]; });
    ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
    if (round % 7 == 0) workers.rest();
  }
}

TEST(ThreadPool, PassAnExceptionOnAndStayUsable) {
  ThreadPool workers(3);
  std::atomic<int> finished = 0;
  const auto task = [&](int64_t index, Scratch& /*scratch*/) {
    if (index == 5) throw std::domain_error("five");
    ++finished;
  };
  EXPECT_THROW(workers.run(9, task), std::domain_error);
  EXPECT_EQ(finished.exchange(0), 8);
  workers.run(4, task);
  EXPECT_EQ(finished, 4);
}

TEST(ThreadPool, RunOnTheThreadsThatCouldBeStarted) {
  for (const int64_t granted : {0, 2}) {
    inject_faults(Resource::kThread, granted, 1000);
    ThreadPool workers(6);
    std::atomic<int> finished = 0;
    for (int round = 0; round < 10; ++round)
      workers.run(20, [&](int64_t /*task*/, Scratch& /*scratch*/) { ++finished; });
    EXPECT_EQ(inject_faults(Resource::kThread, 0, 0), 1);
    EXPECT_EQ(finished, 200);
  }
}

TEST(Scratch, KeepsWhatWasTakenWhenItGrows) {
  Scratch scratch;
  const Scratch::Frame frame(scratch);
  int* first = scratch.take<int>(1);
  *first = 7;
  std::fill_n(scratch.take<int>(1 << 20), 1 << 20, 0);
  EXPECT_EQ(*first, 7);
}

}  // namespace
}  // namespace markstep::test
