#include "backends/cpu/kernels/api/partitioner.h"

#include <gtest/gtest.h>

#include "backends/cpu/target.h"
#include "kernels/fixture.h"
#include "support/dispatcher.h"
#include "support/memory_cache.h"

namespace markstep::test {
namespace {

using kernels::Partitioner;
using kernels::Work;

TEST(Partitioner, TasksFillWholeRoundsAndAreWorthHandingOut) {
  for (const int threads : {1, 2, 7, 64}) {
    for (int64_t elements = 1; elements < 1 << 28; elements += 1 + elements / 3) {
      const Work work = Work::elements(elements);
      const int64_t tasks = Partitioner{threads}.tasks(work);
      EXPECT_TRUE(tasks >= 1 && (tasks < threads || tasks % threads == 0)) << tasks;
      EXPECT_TRUE(tasks == 1 || (Partitioner::kLeastTask * tasks).amount <= work.amount);
    }
  }
}

TEST(Partitioner, PartialSumsDoNotGrowWithTheThreads) {
  constexpr int64_t kResult = 1 << 20, kOperands = 32 << 20;
  const Work work = Work::multiply_adds(int64_t{1} << 40);
  EXPECT_EQ(Partitioner{2}.parts(work, kResult, kOperands), 16);
  EXPECT_EQ(Partitioner{128}.parts(work, kResult, kOperands), 17);
}

TEST(Partitioner, AThreadHasItsCoresCachesUntilSiblingsRun) {
  Target target;
  target.topology.caches = {16 << 10, 512 << 10, 8 << 20};
  for (int id = 0; id < 8; ++id) target.topology.processors.push_back({.id = id, .core = id / 2});
  target.threads = 4;
  EXPECT_EQ(cpu::partitioner_of(target).caches, (Caches{32 << 10, 1 << 20, 8 << 20}));
  target.threads = 5;
  EXPECT_EQ(cpu::partitioner_of(target).caches, target.topology.caches);
}

// Runs the last task of each run as another thread would, and tells how much memory that took.
class ScratchMeter final : public Dispatcher {
 public:
  void run(int64_t tasks, ThreadPool::Task task, Scratch& /*callers*/) override {
    const int64_t before = memory_use().used;
    run_task(task, tasks - 1, scratch_);
    bytes += memory_use().used - before;
  }
  void rest() override {}

  int64_t bytes = 0;

 private:
  Scratch scratch_;
};

class Partitions : public KernelTest {
 protected:
  kernels::Blocks matmul_blocks(int64_t rows, int64_t columns, int64_t depth,
                                const Partitioner& machine) const {
    return kernels.matmul({1, rows, columns, depth, {0, depth, 1}, {0, columns, 1}, machine})
        ->blocks();
  }
};

TEST_P(Partitions, LargerCachesGiveLargerBlocks) {
  const auto count = [&](int64_t l2) {
    return matmul_blocks(4096, 4096, 4096, {1, {.l2 = l2}}).count();
  };
  EXPECT_LT(2 * count(2 << 20), count(512 << 10));
}

// The threads take the blocks in order, each as soon as it is free.
TEST_P(Partitions, LargeMatmulsKeepManyThreadsBusyToTheEnd) {
  for (int round = 0; round < 50; ++round) {
    const int threads = static_cast<int>(between(16, 128));
    const int64_t rows = between(2000, 40000), columns = between(500, 4000);
    const kernels::Blocks blocks = matmul_blocks(rows, columns, between(256, 4000), {threads});
    std::vector<int64_t> ends(threads);
    for (int64_t block = 0; block < blocks.count(); ++block) {
      const int64_t *row = &blocks.rows[block / blocks.column_count()],
                    *column = &blocks.columns[block % blocks.column_count()];
      *std::ranges::min_element(ends) += (row[1] - row[0]) * (column[1] - column[0]);
    }
    EXPECT_GT(100 * rows * columns, 80 * threads * std::ranges::max(ends))
        << rows << " x " << columns << " on " << threads;
  }
}

TEST_P(Partitions, AttentionsBackwardPassSplitsOneHead) {
  constexpr int64_t kLength = 480, kWidth = 32;
  const kernels::AttentionSpec::Strides strides{0, 0, kWidth};
  const kernels::AttentionSpec spec{1,       1,       1,       kLength, kLength, kWidth,  true,
                                    strides, strides, strides, {},      strides, strides, {16}};
  const Floats x = random_floats(kLength * kWidth);
  Floats query = x, key = x, value = x;
  const int64_t before = workers.tasks_run();
  kernels.attend_backward(spec, {x.data(), x.data(), x.data(), nullptr, 1, 1, 0},
                          {x.data(), nullptr, x.data()}, {query.data(), key.data(), value.data()},
                          workers);
  // Packing the operands and adding up the parts take at most this many of them.
  const int64_t others = 3 + Partitioner::kTasksPerThread * kThreads;
  EXPECT_GE(workers.tasks_run() - before, 16 + others);
}

TEST_P(Partitions, ScratchMemoryOfAllThreadsTogetherIsBounded) {
  using kernels::Direction;
  constexpr int kMany = 64;
  constexpr Window kSame{3, 1, 1};
  const Floats a = random_floats(1 << 22);
  Floats result(a.size());
  for (const auto& [side, channels] : {std::pair(32, 64), {16, 128}, {8, 256}, {4, 512}}) {
    for (const Direction direction : {Direction::kForward, Direction::kFilterGrad}) {
      const kernels::ImageSize image{side, side, channels};
      const int64_t in = channels;
      ScratchMeter meter;
      Scratch scratch;
      ThreadPool pool(kMany, scratch, &meter);
      kernels
          .convolution({direction,
                        16,
                        image,
                        image,
                        kSame,
                        kSame,
                        1,
                        {9 * in, 1, 3 * in, in},
                        {kMany, {.l2 = 2 << 20}}})
          ->run({{a.data()}, a.data(), result.data()}, pool);
      EXPECT_GT(meter.bytes, 0);
      EXPECT_LT(kMany * meter.bytes, 64 << 20) << channels << " channels";
    }
  }
}

MS_TEST_ON_EVERY_INSTRUCTION_SET(Partitions);

}  // namespace
}  // namespace markstep::test
