// The table of the environment variables that the engine reads. The Python code has its own, in
// python/markstep/_support/environment.py. A test compares both with docs/environment.md.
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
  // For PyTorch/XLA's variables, which scripts also set to `true` or `False`.
  bool is_on() const;
};

namespace environment {

inline constexpr EnvironmentVariable kDeviceCount{"CPU_NUM_DEVICES", "1",
                                                  "The number of xla devices."};
inline constexpr EnvironmentVariable kGpuCount{"GPU_NUM_DEVICES", "",
                                               "The same under PJRT_DEVICE=CUDA."};
inline constexpr EnvironmentVariable kTpuCount{"TPU_NUM_DEVICES", "",
                                               "The same under PJRT_DEVICE=TPU."};
inline constexpr EnvironmentVariable kCacheSize{"XLA_COMPILATION_CACHE_SIZE", "2048",
                                                "The most compiled programs that a device keeps."};
inline constexpr EnvironmentVariable kMetricSamples{"XLA_METRICS_SAMPLES", "1024",
                                                    "The most recent samples that a metric keeps."};
inline constexpr EnvironmentVariable kInstructionSet{
    "MARKSTEP_ISA", "", "Caps the instruction set: baseline, avx2 or avx512."};
inline constexpr EnvironmentVariable kBfloat16{
    "MARKSTEP_BFLOAT16", "", "How to multiply bfloat16: widened, pairs or tiles."};
inline constexpr EnvironmentVariable kMemoryBudget{
    "MARKSTEP_MEMORY_BUDGET", "", "The memory that a step's tensors may take, such as 1.5GiB."};
inline constexpr EnvironmentVariable kMicrobatches{
    "MARKSTEP_MICROBATCHES", "0",
    "The most parts that a batch runs in. With 0 the compiler chooses."};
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
inline constexpr EnvironmentVariable kOmpThreads{"OMP_NUM_THREADS", "", "PyTorch's thread count."};
inline constexpr EnvironmentVariable kMklThreads{"MKL_NUM_THREADS", "", "MKL's thread count."};

// The PJRT back end's.
inline constexpr EnvironmentVariable kBackend{
    "MARKSTEP_BACKEND", "", "native, or pjrt to run the CPU on its PJRT plugin too."};
inline constexpr EnvironmentVariable kDeviceType{"PJRT_DEVICE", "CPU",
                                                 "The kind of device: CPU, CUDA or TPU."};
inline constexpr EnvironmentVariable kPlugin{"MARKSTEP_PJRT_PLUGIN", "",
                                             "The file of any other PJRT plugin."};
inline constexpr EnvironmentVariable kPluginPrecision{
    "MARKSTEP_PJRT_PRECISION", "",
    "high or default lets a plugin round the operands of float32 products."};
inline constexpr EnvironmentVariable kDumpStableHlo{"MARKSTEP_PJRT_DUMP", "0",
                                                    "1 prints each StableHLO module on stderr."};
inline constexpr EnvironmentVariable kCompileReports{
    "MARKSTEP_PJRT_PROGRESS", "30", "Seconds between reports of a long compile. 0 means none."};
inline constexpr EnvironmentVariable kDiskCache{
    "XLA_PERSISTENT_CACHE_PATH", "", "The folder that keeps a plugin's compiled programs."};
inline constexpr EnvironmentVariable kDiskCacheReadOnly{"XLA_PERSISTENT_CACHE_READ_ONLY", "0",
                                                        "1 adds nothing to that folder."};
inline constexpr EnvironmentVariable kUseBfloat16{
    "XLA_USE_BF16", "0", "Lets a plugin compute float32 products in bfloat16."};
inline constexpr EnvironmentVariable kDowncastBfloat16{"XLA_DOWNCAST_BF16", "0",
                                                       "The same as XLA_USE_BF16."};
inline constexpr EnvironmentVariable kUseFloat16{
    "XLA_USE_F16", "0", "Lets a plugin round their operands to the digits of float16."};
inline constexpr EnvironmentVariable kTpuPlugin{"TPU_LIBRARY_PATH", "",
                                                "The file of the TPU's plugin."};
inline constexpr EnvironmentVariable kXlaFlags{"XLA_FLAGS", "",
                                               "Options that OpenXLA's plugins read."};
inline constexpr EnvironmentVariable kTpuFlags{"LIBTPU_INIT_ARGS", "",
                                               "Options that the TPU plugin reads."};

}  // namespace environment
}  // namespace markstep
