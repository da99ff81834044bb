// This is the one protobuf message that the engine writes, and it has no protobuf library to use.
// PyTorch does not export its copy, and a device may start on a thread that cannot call Python.
#include "backends/pjrt/c_api/compile_options.h"

#include <cstdint>

namespace markstep::pjrt {
namespace {

// A message in protobuf's wire format: https://protobuf.dev/programming-guides/encoding
class ProtoMessage {
 public:
  ProtoMessage& add_integer(int field, int64_t value) {
    append_tag(field, kVarint);
    append_varint(value);
    return *this;
  }
  ProtoMessage& add_string(int field, const std::string& value) {
    append_tag(field, kLengthDelimited);
    append_varint(value.size());
    bytes_ += value;
    return *this;
  }
  ProtoMessage& add_message(int field, const ProtoMessage& value) {
    return add_string(field, value.bytes_);
  }
  const std::string& bytes() const { return bytes_; }

 private:
  static constexpr int kVarint = 0, kLengthDelimited = 2;

  void append_tag(int field, int wire_type) { append_varint(field << 3 | wire_type); }
  // Each byte holds seven bits, lowest first. Its top bit says that another byte follows.
  void append_varint(uint64_t number) {
    for (; number >= 0x80; number >>= 7) bytes_ += static_cast<char>(number | 0x80);
    bytes_ += static_cast<char>(number);
  }

  std::string bytes_;
};

// The field numbers are those of OpenXLA's xla_data.proto and compile_options.proto.
ProtoMessage device_assignment(int device_id) {
  constexpr int kReplicaCount = 1, kComputationCount = 2, kComputationDevices = 3;
  constexpr int kReplicaDeviceIds = 1;
  return ProtoMessage()
      .add_integer(kReplicaCount, 1)
      .add_integer(kComputationCount, 1)
      .add_message(kComputationDevices, ProtoMessage().add_integer(kReplicaDeviceIds, device_id));
}

ProtoMessage executable_build_options(int device_id) {
  constexpr int kDeviceOrdinal = 1, kNumReplicas = 4, kNumPartitions = 5, kDeviceAssignment = 9;
  return ProtoMessage()
      .add_integer(kDeviceOrdinal, -1)  // Unset: the assignment names the device.
      .add_integer(kNumReplicas, 1)
      .add_integer(kNumPartitions, 1)
      .add_message(kDeviceAssignment, device_assignment(device_id));
}

// An entry of the map from a flag's name to its OptionOverrideProto.
ProtoMessage disabled_flag(const std::string& name) {
  constexpr int kKey = 1, kValue = 2, kBoolField = 2;
  return ProtoMessage()
      .add_string(kKey, name)
      .add_message(kValue, ProtoMessage().add_integer(kBoolField, 0));
}

}  // namespace

std::string serialize_compile_options(int device_id, std::span<const std::string> disabled_flags) {
  constexpr int kExecutableBuildOptions = 3, kEnvOptionOverrides = 7;
  ProtoMessage options;
  options.add_message(kExecutableBuildOptions, executable_build_options(device_id));
  for (const std::string& name : disabled_flags)
    options.add_message(kEnvOptionOverrides, disabled_flag(name));
  return options.bytes();
}

}  // namespace markstep::pjrt
