#include "frontend/storage/storage.h"

#include <ATen/EmptyTensor.h>

#include <cstring>

#include "ir/ops/views.h"
#include "runtime/devices.h"
#include "runtime/host.h"
#include "support/fork.h"
#include "support/metrics.h"

namespace markstep::frontend {
namespace {

// What a storage's DataPtr owns.
struct Cell {
  Device& device;
  StorageState contents = {};
  // If it is shared: the host's memory, and the buffer that was last known to equal it.
  c10::Storage host = {};
  BufferPtr published = {};
};

struct SharedStorages {
  LeafMutex mutex;
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> list;
  std::atomic<bool> is_empty = true;
};

SharedStorages& shared_storages() {
  static auto* const kShared = new SharedStorages;
  return *kShared;
}

BufferPtr buffer_of(const Type& type, const void* bytes) {
  auto buffer = std::make_shared<Buffer>(type, allocate(type.bytes()));
  std::memcpy(buffer->memory.get(), bytes, type.bytes());
  return buffer;
}

bool is_published(const Cell& cell) {
  return cell.contents.pending == kNoValue && cell.contents.buffer == cell.published;
}

void take_host_writes(Cell& cell, const Type& type) {
  cell.published = buffer_of(type, cell.host.data());
  cell.published->is_aliased = true;  // `publish` compares the next value with it.
  cell.device.assign(cell.contents, cell.published);
}

void delete_cell(void* pointer) {
  static Counter& destroyed = counter("DestroyXlaTensor");
  destroyed.add();
  const std::unique_ptr<Cell> cell(static_cast<Cell*>(pointer));
  cell->device.assign(cell->contents, nullptr);
}

// Libraries find tied weights and overlaps by `data_ptr()`, so each storage gets a range of its
// own. No CPU maps these addresses: code that reads through one cannot get wrong data.
void* unique_address(int64_t bytes) {
  constexpr uint64_t kFirst = uint64_t{1} << 62;
  static std::atomic<uint64_t> used = 0;
  const uint64_t offset = used.fetch_add(round_up(bytes + 1, kAlignment)) % (kFirst / 2);
  return reinterpret_cast<void*>(kFirst + offset);  // NOLINT(performance-no-int-to-ptr)
}

c10::DataPtr new_data(int device_index, int64_t bytes) {
  static Counter& created = counter("CreateXlaTensor");
  require_allocatable(bytes);
  created.add();
  return {unique_address(bytes), new Cell{device(device_index)}, delete_cell,
          c10::Device(c10::kXLA, static_cast<c10::DeviceIndex>(device_index))};
}

Cell& cell_of(const c10::Storage& storage) {
  auto* cell = storage.data_ptr().cast_context<Cell>(delete_cell);
  MS_REQUIRE(cell != nullptr, "{} has no memory to reach through a data pointer",
             storage.device().str());
  return *cell;
}

void publish(const c10::Storage& storage) {
  Cell& cell = cell_of(storage);
  bool is_current = false;
  cell.device.inspect([&] { is_current = is_published(cell); });
  if (is_current) return;
  const c10::Storage written = fetch_storage(storage);
  cell.device.inspect([&] {
    // Another process may have written other elements meanwhile, so only changed ones are copied.
    const Type& type = cell.published->type;
    const int64_t width = size_of(type.dtype);
    const auto* now = static_cast<const std::byte*>(written.data());
    auto* shared = static_cast<std::byte*>(cell.host.mutable_data());
    for (int64_t at = 0, end = type.bytes(); at < end; at += width) {
      if (std::memcmp(now + at, cell.published->memory.get() + at, width) != 0)
        std::memcpy(shared + at, now + at, width);
    }
    take_host_writes(cell, cell.published->type);
  });
}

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

class DeviceAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    return new_data(default_device(), static_cast<int64_t>(bytes));
  }
  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override {
    fail(ErrorKind::kNotImplemented, "the xla device has no copy-on-write storages: use clone()");
  }
};

}  // namespace

c10::Allocator* device_allocator() {
  static auto* const kAllocator = new DeviceAllocator;
  return kAllocator;
}

c10::Storage new_storage(int device_index, int64_t bytes) {
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes),
          new_data(device_index, bytes), device_allocator(), /*resizable=*/true};
}

at::Tensor new_tensor(int device_index, const Geometry& geometry) {
  // By ATen's sum, which raises if it overflows: an expanded operand can be of any size.
  const size_t bytes = at::detail::computeStorageNbytes(c10::IntArrayRef(geometry.sizes),
                                                        c10::IntArrayRef(geometry.strides),
                                                        size_of(geometry.dtype), geometry.offset);
  return tensor_on(new_storage(device_index, static_cast<int64_t>(bytes)), geometry);
}

void grow_storage(const c10::Storage& storage, int64_t bytes) {
  if (std::cmp_less_equal(bytes, storage.nbytes())) return;
  MS_REQUIRE(storage.resizable(), "Trying to resize storage that is not resizable");
  require_allocatable(bytes);
  c10::DataPtr& data = storage.mutable_data_ptr();
  data = c10::DataPtr(unique_address(bytes), data.release_context(), delete_cell, data.device());
  storage.set_nbytes(static_cast<size_t>(bytes));
}

void require_on_device(const at::Tensor& tensor) {
  MS_REQUIRE(tensor.is_xla(), "expected a tensor on the xla device, not on {}",
             tensor.device().str());
}

Device& device_of(const c10::Storage& storage) { return cell_of(storage).device; }

StorageRef storage_ref(const c10::Storage& storage) {
  Cell& cell = cell_of(storage);
  if (cell.host && is_published(cell)) take_host_writes(cell, cell.published->type);
  return {&cell.contents, static_cast<int64_t>(storage.nbytes())};
}

Value read_tensor(Trace& trace, const at::Tensor& tensor) {
  const Geometry geometry = geometry_of(tensor);
  if (tensor.numel() == 0)
    return broadcast(constant(trace.graph(), geometry.dtype, 0), geometry.sizes);
  return read_view(trace, storage_ref(tensor.storage()), geometry);
}

c10::Storage fetch_storage(const c10::Storage& storage) {
  const auto bytes = static_cast<int64_t>(storage.nbytes());
  const Geometry all{DType::kU8, {bytes}, {1}};
  return fetch_storage(storage, {&all, 1});
}

c10::Storage fetch_storage(const c10::Storage& storage, std::span<const Geometry> views) {
  Device& device = device_of(storage);
  StorageRef ref{};
  device.inspect([&] { ref = storage_ref(storage); });
  const auto [contents, bytes] = ref;
  const BufferPtr buffer = device.fetch(*contents);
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
  const int64_t known = buffer ? buffer->type.bytes() : 0;
  if (buffer && known >= bytes) {
    // The result may be the buffer's own memory, so it keeps the buffer on loan.
    const Memory memory = row_major_bytes(*buffer);
    return owning_storage(memory == buffer->memory ? Memory(buffer, memory.get()) : memory, bytes);
  }
  Memory padded = allocate(bytes);
  if (buffer) std::memcpy(padded.get(), row_major_bytes(*buffer).get(), known);
  std::memset(padded.get() + known, 0, bytes - known);
  return owning_storage(std::move(padded), bytes);
}

void upload_storage(const c10::Storage& storage, const Type& type, const void* bytes) {
  if (type.bytes() != 0)
    device_of(storage).assign(cell_of(storage).contents, buffer_of(type, bytes));
}

c10::Storage share_storage(const c10::Storage& storage, DType dtype, c10::Storage host) {
  Cell& cell = cell_of(storage);
  if (cell.host) return cell.host;
  const auto bytes = static_cast<int64_t>(storage.nbytes());
  if (bytes == 0) return owning_storage(allocate(0), 0);
  if (!host) {
    host = owning_storage(allocate(bytes), bytes);
    std::memcpy(host.mutable_data(), fetch_storage(storage).data(), bytes);
  }
  if (bytes % size_of(dtype) != 0) dtype = DType::kU8;
  cell.host = std::move(host);
  take_host_writes(cell, {dtype, {bytes / size_of(dtype)}});
  storage.unsafeGetStorageImpl()->set_resizable(false);
  const std::lock_guard lock(shared_storages().mutex);
  shared_storages().list.emplace_back(storage.getWeakStorageImpl());
  shared_storages().is_empty = false;
  return cell.host;
}

void publish_shared_storages() {
  SharedStorages& shared = shared_storages();
  if (shared.is_empty) return;
  std::unique_lock lock(shared.mutex);
  std::erase_if(shared.list, [](const auto& weak) { return weak.expired(); });
  shared.is_empty = shared.list.empty();
  const auto list = shared.list;
  lock.unlock();
  std::exception_ptr failure;
  for (const auto& weak : list) {
    const c10::Storage storage(weak.lock());
    if (!storage) continue;
    try {
      publish(storage);
    } catch (const c10::Error&) {
      // The wait raises a failure of any other work too, and only once.
      failure = std::current_exception();
      publish(storage);
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace markstep::frontend
