// A collective in the graph. Each node takes the address of its `Transfer` as a scalar, so one
// program serves every step, and any set of replicas.
#pragma once

#include "ir/graph.h"
#include "runtime/communicator.h"

namespace markstep {

inline Transfer& transfer_at(const std::byte* scalar) {
  return **reinterpret_cast<Transfer* const*>(scalar);
}

// (the token of the start before it, a transfer, tensors...) -> a token. The tokens keep the starts
// in order, and the last is an output, so that none is ever removed.
struct StartTransfer {
  static constexpr std::string_view kName = "start_transfer";
  static constexpr Trait kTraits = kStarts;
  static constexpr size_t kFirstTensor = 2;
  bool keeps_positions;  // Whether each element comes back where it was, so that any layout serves.

  auto attrs() const { return std::tie(keeps_positions); }
  static std::string label() { return std::string(kName); }
  static Type infer(InputTypes /*any*/) { return {DType::kI64}; }

  // `addresses` has the inputs, then the result; so too below.
  static void run(std::span<const Type> tensors, std::byte* const* addresses) {
    transfer_at(addresses[1]).start(tensors, addresses + kFirstTensor);
  }
};

// (the token of the last one's start, transfers...) -> a token. They succeed or fail as one.
struct AwaitTransfers {
  static constexpr std::string_view kName = "await_transfers";
  static constexpr auto kTraits = static_cast<Trait>(kWaits | kFallible);

  static auto attrs() { return std::tuple(); }
  static Type infer(InputTypes /*any*/) { return {DType::kI64}; }

  static void run(size_t input_count, std::byte* const* addresses) {
    for (size_t input = 1; input < input_count; ++input) transfer_at(addresses[input]).wait();
  }
};

// (the token of the wait, a transfer) -> one of its results.
struct Received {
  static constexpr std::string_view kName = "received";
  static constexpr Trait kTraits = kNoTraits;
  int64_t index;
  Type type;
  bool keeps_positions;

  auto attrs() const { return std::tie(index, type, keeps_positions); }
  std::string label() const { return text("received {}", index); }
  Type infer(InputTypes /*any*/) const { return type; }

  const std::byte* data(std::byte* const* addresses) const {
    return transfer_at(addresses[1]).result(index);
  }
};

}  // namespace markstep
