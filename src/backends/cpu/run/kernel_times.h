// What each kernel cost, while MARKSTEP_KERNEL_TIMES is set.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "passes/plan.h"

namespace markstep::cpu {

struct KernelCost {
  std::string name;
  // Twice the multiplications of a direct matmul or convolution. Winograd needs fewer, so its rate
  // can exceed the machine's peak.
  double flops = 0;
  // The size of all that it reads and writes, each value counted once.
  double bytes = 0;
  double seconds = 0;
  int64_t calls = 0;
};

// These describe one call, and measure no time.
int64_t bytes_of(const Plan& plan, const FusedKernel& kernel);
int64_t multiplications_of(const Plan& plan, const FusedKernel& kernel);
KernelCost cost_of(const Plan& plan, const FusedKernel& kernel);
KernelCost cost_of(const Plan& plan, std::span<const FusedKernel> sweep);

// Adds one call to the totals, timed from its construction to its destruction.
class KernelTimer {
 public:
  explicit KernelTimer(const KernelCost& cost) : cost_(cost) {}
  KernelTimer(const KernelTimer&) = delete;
  KernelTimer& operator=(const KernelTimer&) = delete;
  ~KernelTimer();

 private:
  const KernelCost& cost_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// The totals for each name since the last call.
std::vector<KernelCost> take_kernel_times();

}  // namespace markstep::cpu
