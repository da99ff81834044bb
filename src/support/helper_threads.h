// Threads for large copies and sums outside a program's kernels.
//
// The script's thread and a replica's collectives work while the kernels' pool is busy, so they
// cannot borrow it. OpenMP's threads would spin on its cores for milliseconds afterwards.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace markstep {

// Cuts the numbers below `size` into even ranges of at least `least`, and runs them on at most
// `threads` threads, the caller included. If the helpers are busy, the caller does it all.
void run_on_helpers(int64_t size, int64_t least, int threads,
                    c10::function_ref<void(int64_t first, int64_t last)> work);

// A thread's share of a pass over memory must be this large to repay waking it.
inline constexpr int64_t kLeastHelperBytes = int64_t{1} << 20;

// `memcpy`, on several threads if it is large.
void copy_bytes(void* to, const void* from, int64_t bytes, int threads);

}  // namespace markstep
