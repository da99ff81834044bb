"""Writes a C++ header with the serialized options that the engine gives to a plugin's compiler.

The options are OpenXLA's `CompileOptionsProto`. The engine has no protobuf library, and a device
may start on a thread that cannot call Python. So the build runs this, for every device id in
advance.
"""

import runpy
import sys
from pathlib import Path

SCHEMA = Path(__file__).resolve().parents[1] / "python/markstep/_support/protobuf_schema.py"
DEVICE_ID_COUNT = 1024

# From OpenXLA's compile_options.proto and xla_data.proto.
FIELDS = {
    "CompileOptions": [
        "3 BuildOptions executable_build_options",
        "7 OverrideEntry[] env_option_overrides",
    ],
    "BuildOptions": [
        "1 int64 device_ordinal",
        "4 int64 num_replicas",
        "5 int64 num_partitions",
        "9 DeviceAssignment device_assignment",
    ],
    "DeviceAssignment": [
        "1 int32 replica_count",
        "2 int32 computation_count",
        "3 ComputationDevice[] computation_devices",
    ],
    "ComputationDevice": ["1 int64[] replica_device_ids"],
    "OverrideEntry": ["1 string key", "2 OptionOverride value"],
    "OptionOverride": ["2 bool bool_field"],
}
CompileOptions = runpy.run_path(str(SCHEMA))["message_classes"](FIELDS)["CompileOptions"]

# With this flag on, a maximum or a minimum may drop a NaN.
CPU_OPTIONS = CompileOptions(
    env_option_overrides=[{"key": "xla_cpu_enable_fast_min_max", "value": {"bool_field": False}}]
)


def device_options(device_id: int):
    return CompileOptions(
        executable_build_options={
            "device_ordinal": -1,  # This means unset: the assignment names the device.
            "num_replicas": 1,
            "num_partitions": 1,
            "device_assignment": {
                "replica_count": 1,
                "computation_count": 1,
                "computation_devices": [{"replica_device_ids": [device_id]}],
            },
        }
    )


def string_view(message) -> str:
    data = message.SerializeToString()
    escaped = "".join(f"\\x{byte:02x}" for byte in data)
    return f'{{"{escaped}", {len(data)}}}'


def header() -> str:
    rows = "".join(f"    {string_view(device_options(n))},\n" for n in range(DEVICE_ID_COUNT))
    return f"""// Written by tools/pjrt_compile_options.py.
#pragma once

#include <string_view>

namespace markstep::pjrt {{

// For each device id, the options for one replica and one partition on that device.
inline constexpr std::string_view kDeviceOptions[] = {{
{rows}}};
// What the CPU needs besides. Protobuf merges messages that are concatenated.
inline constexpr std::string_view kCpuOptions{string_view(CPU_OPTIONS)};

}}  // namespace markstep::pjrt
"""


if __name__ == "__main__":
    output = Path(sys.argv[1])
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(header())
