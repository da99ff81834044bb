// Brings a computed buffer's bytes to the host, from any layout or from an accelerator.
#pragma once

#include "runtime/device.h"
#include "runtime/host_tensor.h"

namespace markstep::frontend {

// The bytes of a storage whose value is `buffer`, which may be null. Only those that the views see
// need be set. They must not be changed.
c10::Storage buffer_bytes(Device& device, const BufferPtr& buffer, int64_t bytes,
                          std::span<const Geometry> views);

// Copies all of them to `to`. What was never written becomes zeros.
void copy_buffer_bytes(const Buffer* buffer, int64_t bytes, std::byte* to);

// A CPU storage that the script may keep. Resizing it moves it to PyTorch's own memory.
c10::Storage resizable_storage(Memory memory, int64_t bytes);

}  // namespace markstep::frontend
