// A plan for many threads must give them all work, even at batch 1.
#include <gtest/gtest.h>

#include "backends/cpu/emit/implementation.h"
#include "backends/cpu/emit/kernel_builder.h"
#include "backends/cpu/run/kernel_times.h"
#include "builder.h"
#include "ir/ops/pooling.h"
#include "kernels/fixture.h"

namespace markstep::test {
namespace {

constexpr int kThreads = 64;
// Large is enough work that each thread's share takes some tens of microseconds.
constexpr double kLargeFlops = kThreads * 1.5e6, kLargeBytes = kThreads * 96e3;

int64_t tasks_of(const Plan& plan, const FusedKernel& kernel, ThreadPool& workers) {
  if (const auto core = kernel.core) {
    const Op& op = plan.graph.op(*core);
    const auto& product = cpu::Implementations::of(op).contraction;
    if (product) {
      // The widest tiles give the fewest tasks.
      static const kernels::Kernels kWidest = cpu::load_kernels(testable_instruction_sets().back());
      return std::min(product(op, {plan, *core})->task_count(),
                      product(op, {plan, *core, kWidest})->task_count());
    }
  }
  const cpu::EmittedKernel built = cpu::emit_kernel(plan, kernel);
  std::vector<std::vector<std::byte>> operands;
  std::vector<std::byte*> addresses;
  addresses.reserve(built.operands.size());
  for (const ValueId value : built.operands) {
    addresses.push_back(operands.emplace_back(plan.graph.type(plan.root(value)).bytes()).data());
  }
  const int64_t before = workers.tasks_run();
  built.kernel(addresses.data(), workers);
  return workers.tasks_run() - before;
}

// A convolution, a batch norm's statistics and an activation, with the convolution's gradients.
void add_layer(Builder& b, int64_t side, int64_t in, int64_t out, int64_t size, int64_t stride,
               int64_t groups = 1) {
  const Window window{size, stride, size / 2};
  const ConvolutionParams how{{window, window}, groups};
  const Value x = b.channels_last_input({1, in, side, side});
  const Value filter = b.input({out, in / groups, size, size});
  const Value y = emit(Convolution{how}, {x, filter}), gradient = b.channels_last_input(y.shape());
  b.output(maximum(y - moments(y, {0, 2, 3}).mean, 0));
  b.output(emit(ConvolutionFilterGrad{how}, {gradient, x}));
  b.output(emit(ConvolutionInputGrad{how, x.shape()}, {gradient, filter}));
}

TEST(Parallelism, EachLargeKernelHasATaskForEachOf64Threads) {
  Builder b;
  b.threads = kThreads;
  add_layer(b, 224, 3, 64, 7, 2);
  for (int64_t side = 56, width = 64; side >= 7; side /= 2, width *= 2) {
    add_layer(b, side, width, width, 3, 1);
    add_layer(b, side, width, 4 * width, 1, 1);
    add_layer(b, side, 4 * width, width, 1, 1);
    add_layer(b, 2 * side, width, width, 3, 2);
    add_layer(b, 2 * side, 2 * width, 4 * width, 1, 2);
    add_layer(b, side, 4 * width, 4 * width, 3, 1, 32);
  }
  add_layer(b, 224, 64, 64, 3, 1);
  add_layer(b, 112, 96, 96, 3, 1, 96);
  add_layer(b, 150, 144, 144, 5, 2, 144);
  const Windows windows(2, {3, 2, 1});
  const Value x = b.channels_last_input({1, 64, 224, 224}),
              pooled = emit(MaxPool{windows, {112, 112}}, {x});
  b.output(emit(MaxPoolGrad{windows, {224, 224}}, {pooled, pooled.next()}));
  b.output(emit(SumPoolGrad{windows, {224, 224}}, {emit(SumPool{windows, {112, 112}}, {x})}));
  b.output(sum(x, {0, 2, 3}));
  b.output(matmul(b.input({128, 768}), b.input({768, 768})));

  const Plan plan = b.compile();
  ThreadPool workers(kThreads);
  int large = 0;
  for (const FusedKernel& kernel : plan.kernels) {
    const cpu::KernelCost cost = cpu::cost_of(plan, kernel);
    if (cost.flops < kLargeFlops && cost.bytes < kLargeBytes) continue;
    ++large;
    EXPECT_GE(tasks_of(plan, kernel, workers), kThreads) << cost.name;
  }
  EXPECT_GT(large, 70);
}

}  // namespace
}  // namespace markstep::test
