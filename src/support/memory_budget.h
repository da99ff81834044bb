// How much memory a step may take: what the user allows, and what the process can still get.
#pragma once

#include <cstdint>
#include <optional>

namespace markstep {

// In bytes, from `MARKSTEP_MEMORY_BUDGET`.
std::optional<int64_t> memory_budget();

// The most that a step may allocate, up to `wanted`, beside the tensors that take `held` bytes.
int64_t room_for_step(int64_t wanted, int64_t held);

}  // namespace markstep
