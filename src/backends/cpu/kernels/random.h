#pragma once

#include <cstdint>

namespace markstep::kernels {

// Elements [first, first + count) of the flags that `Kernels::bernoulli` draws.
void draw_flags(uint64_t key, float chance, int64_t first, int64_t count, uint8_t* drawn);

}  // namespace markstep::kernels
