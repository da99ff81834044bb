#include "backends/cpu/run/peaks.h"

#include <atomic>
#include <chrono>
#include <cstring>

#include "backends/cpu/instruction_set.h"

namespace markstep::cpu {
namespace {

double peak_flops(ThreadPool& workers) {
  std::atomic<double> each = 0;
  const int64_t tasks = int64_t{4} * workers.count();
  const double seconds = best_seconds([&] {
    workers.run(tasks,
                [&](int64_t, Scratch&) { each = chosen_kernels().spin_multiply_adds(200'000); });
  });
  return each * static_cast<double>(tasks) / seconds;
}

// Negates an array in place, so that each byte counted is one that memory moves.
double peak_bytes(ThreadPool& workers) {
  using kernels::LoopSpec;
  constexpr int64_t kCount = int64_t{1} << 26;  // Well beyond any cache.
  const Memory data = allocate_uncached(4 * kCount);
  std::memset(data.get(), 0, 4 * kCount);
  const LoopSpec::Array dense{DType::kF32, {kCount, 1}};
  const auto negate = chosen_kernels().loop(
      {.shape = {1, kCount},
       .operands = {dense, dense},
       .values = {{LoopSpec::Value::Kind::kLoad, DType::kF32, {0}},
                  {LoopSpec::Value::Kind::kApply, DType::kF32, {0}, Function::kNeg}},
       .results = {{LoopSpec::Result::Kind::kStore, 1, 1, 0}},
       .threads = workers.count()});
  std::byte* const addresses[] = {data.get(), data.get()};
  return 8.0 * kCount / best_seconds([&] { negate->run(addresses, workers); });
}

}  // namespace

Peaks measure_peaks(int threads) {
  ThreadPool workers(threads);
  return {peak_flops(workers), peak_bytes(workers)};
}

double best_seconds(c10::function_ref<void()> work) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::milliseconds(200);
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int run = 0; run < 4 || Clock::now() < deadline; ++run) {
    const auto start = Clock::now();
    work();
    best = std::min<std::chrono::duration<double>>(best, Clock::now() - start);
  }
  return best.count();
}

}  // namespace markstep::cpu
