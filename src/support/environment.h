// Every environment variable that the engine reads.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace markstep {

struct EnvironmentVariable {
  const char* name;
  const char* fallback;
  const char* help;

  std::string value() const;
  int64_t integer(int64_t least, int64_t most) const;
  bool enabled() const { return integer(0, 1) == 1; }
};

namespace environment {

inline constexpr EnvironmentVariable kDeviceCount{"CPU_NUM_DEVICES", "1",
                                                  "The number of xla devices."};
inline constexpr EnvironmentVariable kCacheSize{"XLA_COMPILATION_CACHE_SIZE", "2048",
                                                "The most compiled programs that a device keeps."};
inline constexpr EnvironmentVariable kMetricSamples{"XLA_METRICS_SAMPLES", "1024",
                                                    "The most recent samples that a metric keeps."};
inline constexpr EnvironmentVariable kInstructionSet{
    "MARKSTEP_ISA", "", "Caps the instruction set: baseline, avx2 or avx512."};
inline constexpr EnvironmentVariable kSkip{"MARKSTEP_SKIP", "",
                                           "Compiler passes to turn off, separated by commas."};
inline constexpr EnvironmentVariable kDump{
    "MARKSTEP_DUMP", "", "Passes after which to print the plan on stderr, or all."};
inline constexpr EnvironmentVariable kVerify{"MARKSTEP_VERIFY", "0",
                                             "1 checks the plan after every pass."};
inline constexpr EnvironmentVariable kKernelTimes{
    "MARKSTEP_KERNEL_TIMES", "0", "1 times each kernel of the programs compiled from then on."};
inline constexpr EnvironmentVariable kMachineCode{
    "MARKSTEP_MACHINE_CODE", "1", "0 interprets all fused loops, and generates no machine code."};
inline constexpr EnvironmentVariable kCheckFinite{
    "MARKSTEP_CHECK_FINITE", "0", "1 raises at the first op that makes a NaN or an infinity."};
inline constexpr EnvironmentVariable kHugePages{"MARKSTEP_HUGE_PAGES", "1",
                                                "0 stops asking for huge pages for large buffers."};

}  // namespace environment
}  // namespace markstep
