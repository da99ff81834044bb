// What the runtime needs of PyTorch's CPU side, without its headers.
#pragma once

#include "runtime/buffer.h"

namespace markstep {

// The buffer's logical bytes, laid out as `type` asks. Shares its memory where that is already so.
Memory converted(const Buffer& buffer, const Type& type);

inline Memory row_major_bytes(const Buffer& buffer) {
  return converted(buffer, {buffer.type.dtype, buffer.type.shape});
}

// `torch.get_num_threads()`, and the same setting for ATen's kernels on the calling thread alone.
int host_threads();
void set_host_threads(int count);
// Ends OpenMP's threads, for which a forked child would wait for ever.
void release_host_threads();

}  // namespace markstep
