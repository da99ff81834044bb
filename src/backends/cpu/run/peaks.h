// What this machine can do at best, measured with the kernels' own instructions and threads.
#pragma once

#include <c10/util/FunctionRef.h>

namespace markstep::cpu {

struct Peaks {
  double flops, bytes;  // For each second.
};

// Takes about half a second.
Peaks measure_peaks(int threads);

// The best of several runs: other load only ever adds time.
double best_seconds(c10::function_ref<void()> work);

}  // namespace markstep::cpu
