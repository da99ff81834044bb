// What each kernel cost, while MARKSTEP_KERNEL_TIMES is set.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "passes/plan.h"

namespace markstep::cpu {

struct KernelCost {
  std::string name;
  // Twice the multiplications of a product's direct sums, so Winograd's rate can pass the peak.
  double flops = 0;
  // Of all that it reads and writes, once each.
  double bytes = 0;
  double seconds = 0;
  int64_t calls = 0;
};

// Of one call, with no time.
int64_t bytes_of(const Plan& plan, const FusedKernel& kernel);
int64_t multiplications_of(const Plan& plan, const FusedKernel& kernel);
KernelCost cost_of(const Plan& plan, const FusedKernel& kernel);
KernelCost cost_of(const Plan& plan, std::span<const FusedKernel> sweep);

// Adds a call, as long as its own life, to the totals.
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
