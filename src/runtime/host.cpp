#include "runtime/host.h"

#include <ATen/Parallel.h>
#include <dlfcn.h>

#include "runtime/host_tensor.h"

namespace markstep {
namespace {

at::Tensor whole(const Memory& memory, const Type& type, const Dims& strides) {
  return borrowed_tensor(memory.get(), type.dtype, type.shape, strides);
}

Memory rearranged(const Memory& memory, const Type& type, const Dims& from, const Dims& to) {
  if (same_strides(type.shape, from, to)) return memory;
  const PlainDispatch plain;
  Memory result = allocate(type.bytes());
  whole(result, type, to).copy_(whole(memory, type, from));
  return result;
}

}  // namespace

Memory converted(const Buffer& buffer, const Type& type) {
  Memory memory = buffer.memory || !buffer.resident ? buffer.memory : buffer.resident->download();
  if (buffer.type == type) return memory;
  const Memory bytes =
      rearranged(memory, buffer.type, buffer.type.strides(), row_major_strides(buffer.type.shape));
  return rearranged(bytes, type, row_major_strides(type.shape), type.strides());
}

int host_threads() { return at::get_num_threads(); }

void set_host_threads(int count) {
  // From the OpenMP that PyTorch has loaded. `at::set_num_threads` would change other threads too.
  static const auto kSetCount =
      reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
  // Asking first, since ATen sets a thread's count itself at its first use.
  if (at::get_num_threads() != count && kSetCount != nullptr) kSetCount(count);
}

void release_host_threads() {
  constexpr int kSoftPause = 1;
  if (void* pause = dlsym(RTLD_DEFAULT, "omp_pause_resource_all"))
    reinterpret_cast<int (*)(int)>(pause)(kSoftPause);
}

}  // namespace markstep
