// Hooks around each op, for the profiler and the debugging aids. When none is in use, they cost one
// branch.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace c10 {
struct IValue;
}

namespace markstep::frontend {

// `run` replaces the last `arity` values of the stack with the op's results. Ops that it calls in
// turn count as part of it.
void watch(std::string_view op, std::vector<c10::IValue>& stack, size_t arity,
           c10::function_ref<void()> run);

// Sets this thread's current place, if places are wanted. An op of a backward pass gets that of the
// op that it differentiates.
void note_location(std::string_view op);

// A hash of the ops that this thread calls and of their tensors' types. Unlike a graph's hash, it
// does not change with layouts or with where the graph was cut.
// Returns the digest so far, and goes on from `next`. With none, calls are not noted.
std::optional<uint64_t> exchange_call_digest(std::optional<uint64_t> next);

// While set, each op is computed at once, and raises if it makes a NaN or an infinity.
void check_finite(bool checks);

}  // namespace markstep::frontend
