// The environment variables of the PJRT back end.
#pragma once

#include "support/environment.h"

namespace markstep::environment {

inline constexpr EnvironmentVariable kBackend{
    "MARKSTEP_BACKEND", "", "native, or pjrt to run the CPU on its PJRT plugin too."};
inline constexpr EnvironmentVariable kDeviceType{"PJRT_DEVICE", "CPU",
                                                 "The kind of device: CPU, CUDA or TPU."};
inline constexpr EnvironmentVariable kPlugin{"MARKSTEP_PJRT_PLUGIN", "",
                                             "The file of any other PJRT plugin."};
inline constexpr EnvironmentVariable kPluginPrecision{
    "MARKSTEP_PJRT_PRECISION", "highest",
    "high or default lets a plugin round the operands of float32 products."};
inline constexpr EnvironmentVariable kDumpStableHlo{"MARKSTEP_PJRT_DUMP", "0",
                                                    "1 prints each StableHLO module on stderr."};
inline constexpr EnvironmentVariable kDiskCache{
    "XLA_PERSISTENT_CACHE_PATH", "", "The folder that keeps a plugin's compiled programs."};
inline constexpr EnvironmentVariable kDiskCacheReadOnly{"XLA_PERSISTENT_CACHE_READ_ONLY", "0",
                                                        "1 adds nothing to that folder."};
inline constexpr EnvironmentVariable kLocalRank{"LOCAL_RANK", "0",
                                                "This process's place on its host."};
inline constexpr EnvironmentVariable kXlaFlags{"XLA_FLAGS", "",
                                               "Options that OpenXLA's plugins read."};
inline constexpr EnvironmentVariable kTpuFlags{"LIBTPU_INIT_ARGS", "",
                                               "Options that the TPU plugin reads."};

}  // namespace markstep::environment
