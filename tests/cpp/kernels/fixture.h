// Runs a kernel test on every build of the kernels that this CPU and MARKSTEP_ISA allow.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "backends/cpu/instruction_set.h"

namespace markstep::test {

using Floats = std::vector<float>;
using Doubles = std::vector<double>;

inline std::vector<std::string> testable_instruction_sets() {
  std::vector<std::string> names = cpu::supported_instruction_sets();
  while (names.back() != cpu::chosen_kernels().instruction_set) names.pop_back();
  if (MARKSTEP_HAS_WIDE_KERNELS == 1 && names.size() > 1) names.emplace_back("wide");
  return names;
}

class KernelTest : public testing::TestWithParam<std::string> {
 protected:
  static constexpr int kThreads = 3;

  // Exactly as long as asked, so that a sanitizer sees any overrun.
  Floats random_floats(int64_t count, float center = 0) {
    std::uniform_real_distribution<float> uniform(center - 1, center + 1);
    Floats values(count);
    for (float& value : values) value = uniform(random);
    return values;
  }

  int64_t between(int64_t least, int64_t most) {
    return std::uniform_int_distribution<int64_t>(least, most)(random);
  }

  // A made-up machine to plan for. Tiny caches cut even a small problem into many blocks.
  kernels::Partitioner any_machine() {
    constexpr std::array kCounts = {1, 2, 3, 5, 16, 33, 64, 128};
    const int threads = kCounts[between(0, kCounts.size() - 1)];
    return {threads, {1024 << between(0, 7), 1024 << between(0, 12), 1024 << between(0, 17)}};
  }

  // NaN, so that an element that a kernel skips cannot pass.
  static Floats unwritten(int64_t count) {
    return Floats(count, std::numeric_limits<float>::quiet_NaN());  // NOLINT(*-braced-init-list)
  }

  const kernels::Kernels kernels = cpu::load_kernels(GetParam());
  ThreadPool workers{kThreads};
  std::mt19937 random{1};
};

// `tolerance` is relative to the largest expected value.
inline testing::AssertionResult is_close(const Floats& got, const Doubles& want,
                                         double tolerance = 2e-6) {
  if (got.size() != want.size()) return testing::AssertionFailure() << "the sizes differ";
  double scale = 1;
  for (const double value : want) scale = std::max(scale, std::abs(value));
  for (size_t at = 0; at < got.size(); ++at) {
    if (!(std::abs(got[at] - want[at]) <= tolerance * scale)) {
      return testing::AssertionFailure()
             << "element " << at << " is " << got[at] << ", not " << want[at];
    }
  }
  return testing::AssertionSuccess();
}

template <class T>
std::byte* bytes(std::vector<T>& values) {
  return reinterpret_cast<std::byte*>(values.data());
}

}  // namespace markstep::test

#define MS_TEST_ON_EVERY_INSTRUCTION_SET(Suite)                                            \
  INSTANTIATE_TEST_SUITE_P(On, Suite,                                                      \
                           testing::ValuesIn(markstep::test::testable_instruction_sets()), \
                           [](const auto& named) { return named.param; })
