// Cuts a kernel's work into blocks that fit the caches, and into tasks that keep all threads busy.
//
// Every kernel takes its task counts, cache sizes and memory limits from here. They depend only on
// the problem, the thread count and the caches, so a kernel gives the same bits on every run.
//
// Kernels number their tasks by the rows of their result, and make them a multiple of the threads
// where they can. The pool deals out equal ranges of tasks, so neighbouring kernels give a thread
// the same rows.
#pragma once

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "support/arithmetic.h"
#include "support/thread_pool.h"
#include "support/topology.h"

namespace markstep::kernels {

using Sizes = c10::SmallVector<int64_t, 4>;

// The edges of parts of this size, from 0 to `total`.
inline Sizes edges(int64_t total, int64_t part) {
  Sizes all;
  for (int64_t edge = 0; edge < total; edge += part) all.push_back(edge);
  all.push_back(total);
  return all;
}

// At most `parts` parts, none empty, that differ by at most one `unit`.
inline Sizes even_edges(int64_t total, int64_t parts, int64_t unit = 1) {
  const int64_t units = ceil_div(total, unit);
  parts = std::clamp<int64_t>(parts, 1, units);
  Sizes all;
  for (int64_t part = 0; part < parts; ++part) all.push_back(part * units / parts * unit);
  all.push_back(total);
  return all;
}

// The size of the largest part that `even_edges` gives.
constexpr int64_t largest_part(int64_t total, int64_t parts, int64_t unit = 1) {
  return std::min(total, ceil_div(ceil_div(total, unit), parts) * unit);
}

// An amount of work, in the time of one scalar multiply-add of a GEMM.
struct Work {
  // An estimate of a loop's work for each element, whose operands come from beyond the cache. It
  // only weighs loops against GEMMs, and was not measured on its own.
  static constexpr double kPerElement = 50;

  static constexpr Work multiply_adds(int64_t count) { return {static_cast<double>(count)}; }
  static constexpr Work elements(int64_t count) {
    return {multiply_adds(count).amount * kPerElement};
  }

  constexpr Work operator+(Work other) const { return {amount + other.amount}; }
  constexpr Work operator*(auto factor) const { return {amount * static_cast<double>(factor)}; }

  double amount = 0;
};

// What one way to cut a kernel would cost.
struct Estimate {
  int64_t tasks;
  Work total, longest;
};

struct Partitioner {
  // About 10 microseconds. A smaller task does not repay waking a thread.
  static constexpr Work kLeastTask = Work::elements(10240);
  // Enough to even out threads that run at different speeds. On two cores, half or twice as many
  // made EfficientNet-B0 no faster.
  static constexpr int64_t kTasksPerThread = 8;

  int64_t l1_floats() const { return caches.l1 / kFloatBytes; }
  int64_t l2_floats() const { return caches.l2 / kFloatBytes; }
  int64_t l3_floats() const { return caches.l3 / kFloatBytes; }

  // The most tasks, up to this many, that leave no thread idle in the last round.
  int64_t balanced(int64_t most) const {
    return most < threads ? std::max<int64_t>(most, 1) : most - most % threads;
  }

  // How many equal tasks suit work that can be cut anywhere at no cost.
  int64_t tasks(Work work) const {
    const auto most = static_cast<double>(threads == 1 ? 1 : kTasksPerThread * threads);
    return balanced(static_cast<int64_t>(std::min(work.amount / kLeastTask.amount, most)));
  }

  int64_t busy_threads(Work work) const { return std::min<int64_t>(tasks(work), threads); }

  // The scratch memory that each thread may use. All threads together get twice the size of the
  // kernel's operands, so that more threads add little to a step's peak memory.
  int64_t scratch_floats(int64_t operand_floats) const {
    return std::max(2 * operand_floats, kLeastScratchFloats) / threads;
  }

  // How many parts a sum may be split into, if each part but the first needs a copy of the result.
  static int64_t most_parts(int64_t result_floats, int64_t operand_floats) {
    return 1 + std::max(operand_floats / 2, kLeastPartialFloats) / result_floats;
  }

  // How many parts suit such a sum. Beyond one for each thread, adding them up must cost little.
  int64_t parts(Work work, int64_t result_floats, int64_t operand_floats) const {
    constexpr int kWorkPerAddition = 16;
    const auto repaid = static_cast<int64_t>(
        work.amount / (Work::elements(result_floats) * kWorkPerAddition).amount);
    // Each thread may have a part, if all the parts fit in the budget for scratch memory.
    const int64_t one_each = threads * result_floats <= kLeastScratchFloats ? threads : 1;
    const int64_t affordable = std::max(most_parts(result_floats, operand_floats), one_each);
    return balanced(std::min({tasks(work), std::max<int64_t>(repaid, threads), affordable}));
  }

  // Calls `body(count)` with the counts worth trying for one axis of a grid of tasks, whose other
  // axes have `others` blocks in all. They fill whole rounds of the threads, where they can.
  template <class Body>
  void for_each_count(int64_t least, int64_t most, int64_t others, Work work, Body body) const {
    const auto allowed = [&](int64_t count) { return std::max(least, std::min(count, most)); };
    const int64_t wanted = tasks(work);
    int64_t count = allowed(ceil_div(busy_threads(work), others));
    body(count);
    if (wanted < threads) return;
    const int64_t first = ceil_div(count * others, threads);
    for (int64_t rounds = first; rounds == first || rounds * threads <= wanted;
         rounds += ceil_div(rounds, 2)) {
      if (const int64_t next = allowed(rounds * threads / others); next > count) body(count = next);
    }
  }

  // The time until the last task ends, if all threads run equally fast.
  Work span(const Estimate& cut) const {
    const int64_t later_rounds = ceil_div(cut.tasks, threads) - 1;
    return cut.longest +
           cut.total * (static_cast<double>(later_rounds) / static_cast<double>(cut.tasks));
  }

  int threads = 1;
  Caches caches = {};  // L1 and L2 are what one of these threads has to itself.

 private:
  static constexpr int64_t kFloatBytes = sizeof(float);
  // Any kernel may use 32 MiB of scratch memory and 8 MiB of partial sums. A process that has only
  // imported PyTorch holds several times that.
  static constexpr int64_t kLeastScratchFloats = int64_t{8} << 20;
  static constexpr int64_t kLeastPartialFloats = int64_t{2} << 20;
};

// Keeps the quickest of the ways to cut a kernel that it is shown. Those that give every thread a
// task come first.
template <class Cut>
class Quickest {
 public:
  Quickest(const Partitioner& partitioner, Work work)
      : partitioner_(partitioner), busy_threads_(partitioner.busy_threads(work)) {}

  void consider(const Cut& cut, const Estimate& estimate) {
    // Equal tasks do not end together, and the more threads there are, the later the last one ends.
    const auto threads = static_cast<unsigned>(partitioner_.threads);
    const double wait = threads == 1 ? 0 : 0.05 * static_cast<double>(std::bit_width(threads));
    const Work handing_out =
        Partitioner::kLeastTask * 0.05 * ceil_div(estimate.tasks, partitioner_.threads);
    const Work time = partitioner_.span(estimate) + estimate.longest * wait + handing_out;
    const std::pair rank(estimate.tasks < busy_threads_, time.amount);
    if (estimate_.tasks != 0 && rank >= rank_) return;
    cut_ = cut;
    estimate_ = estimate;
    rank_ = rank;
  }

  const Cut& cut() const { return cut_; }
  const Estimate& estimate() const { return estimate_; }

 private:
  Partitioner partitioner_;
  int64_t busy_threads_;
  Cut cut_ = {};
  Estimate estimate_ = {};
  std::pair<bool, double> rank_;
};

// Calls `body(first, last)` on ranges of `count` items, each of about `item_elements` elements. The
// body may take the thread's scratch memory as a third argument.
template <class Body>
void for_each_range(ThreadPool& workers, int64_t count, int64_t item_elements, Body body) {
  if (count == 0) return;
  const int64_t tasks =
      std::min(count, Partitioner{workers.count()}.tasks(Work::elements(count * item_elements)));
  workers.run(tasks, [&](int64_t task, Scratch& scratch) {
    const int64_t first = task * count / tasks, last = (task + 1) * count / tasks;
    if constexpr (requires { body(first, last); }) {
      body(first, last);
    } else {
      body(first, last, scratch);
    }
  });
}

}  // namespace markstep::kernels
