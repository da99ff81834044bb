#include "frontend/storage/buffer_bytes.h"

#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "frontend/storage/storage_view.h"
#include "runtime/host.h"
#include "support/helper_threads.h"

namespace markstep::frontend {
namespace {

// Whether to fetch the views one by one. Doing so costs more for each byte, and for each call.
bool are_small_parts(const Buffer& buffer, std::span<const Geometry> views) {
  constexpr int64_t kMostConvertedWhole = int64_t{16} << 10, kMostDownloadedWhole = 1 << 20;
  constexpr int64_t kLeastParts = 8;
  const int64_t bytes = buffer.type.bytes();
  if (buffer.memory ? buffer.type.layout.is_row_major() || bytes <= kMostConvertedWhole
                    : !buffer.resident || bytes <= kMostDownloadedWhole) {
    return false;
  }
  int64_t seen = 0;
  for (const Geometry& view : views) {
    if (view.end_byte() > bytes) return false;
    seen += view.numel() * size_of(view.dtype);
  }
  return seen <= bytes / kLeastParts;
}

// The buffer is in host memory, in a layout of the back end's.
void convert_view(const Buffer& buffer, Geometry view, std::byte* to) {
  const int64_t own = size_of(buffer.type.dtype), width = size_of(view.dtype);
  if (own == width) return copy_view(buffer, view, to);
  // With elements of two widths, both sides are seen as bytes.
  Dims shape = buffer.type.shape, order = buffer.type.layout.order(shape.rank());
  order.push_back(shape.rank());
  shape.push_back(own);
  for (int64_t& stride : view.strides) stride *= width;
  view.sizes.push_back(width);
  view.strides.push_back(1);
  copy_view(Buffer({DType::kU8, shape, Layout::of(shape, order)}, buffer.memory),
            {DType::kU8, view.sizes, view.strides, view.offset * width}, to);
}

// The accelerator cuts the view out. Its start is an input, so a moving window compiles once.
void download_view(Device& device, const Buffer& buffer, Geometry view, std::byte* to) {
  view.is_conjugate = view.is_negated = false;
  for (int64_t axis = 0; axis < view.sizes.rank(); ++axis) {
    if (view.strides[axis] == 0) view.sizes[axis] = 1;
  }
  // A buffer of its own, since the original notes its value in the device's trace.
  StorageState whole{std::make_shared<Buffer>(buffer.type)}, part;
  whole.buffer->resident = buffer.resident;
  Trace trace;
  trace.write(part, read_view(trace, {&whole, buffer.type.bytes()}, view));
  device.run_beside(trace);
  const Memory dense = row_major_bytes(*part.buffer);
  const PlainDispatch plain;
  tensor_on(borrowed_storage(to, buffer.type.bytes()), view)
      .copy_(borrowed_tensor(dense.get(), view.dtype, view.sizes, row_major_strides(view.sizes)));
}

}  // namespace

c10::Storage buffer_bytes(Device& device, const BufferPtr& buffer, int64_t bytes,
                          std::span<const Geometry> views) {
  if (buffer && are_small_parts(*buffer, views)) {
    // Pages that no view touches cost nothing.
    Memory sparse = allocate(std::max(bytes, buffer->type.bytes()));
    for (const Geometry& view : views) {
      if (view.numel() == 0) continue;
      if (buffer->memory) {
        convert_view(*buffer, view, sparse.get());
      } else {
        download_view(device, *buffer, view, sparse.get());
      }
    }
    return owning_storage(std::move(sparse), bytes);
  }
  if (buffer && buffer->type.bytes() >= bytes) {
    // The result may be the buffer's own memory, so it keeps the buffer on loan.
    const Memory memory = row_major_bytes(*buffer);
    return owning_storage(memory == buffer->memory ? Memory(buffer, memory.get()) : memory, bytes);
  }
  Memory padded = allocate(bytes);
  copy_buffer_bytes(buffer.get(), bytes, padded.get());
  return owning_storage(std::move(padded), bytes);
}

void copy_buffer_bytes(const Buffer* buffer, int64_t bytes, std::byte* to) {
  const int64_t known = buffer != nullptr ? std::min(buffer->type.bytes(), bytes) : 0;
  if (known != 0) copy_bytes(to, row_major_bytes(*buffer).get(), known, host_threads());
  std::memset(to + known, 0, bytes - known);
}

c10::Storage resizable_storage(Memory memory, int64_t bytes) {
  c10::Storage storage = owning_storage(std::move(memory), bytes);
  storage.unsafeGetStorageImpl()->set_allocator(c10::GetCPUAllocator());
  storage.unsafeGetStorageImpl()->set_resizable(true);
  return storage;
}

}  // namespace markstep::frontend
