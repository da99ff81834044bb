#include "frontend/storage/host_mirror.h"

#include <cstring>

#include "frontend/storage/buffer_bytes.h"
#include "frontend/storage/storage_view.h"
#include "ir/ops/elementwise.h"
#include "runtime/host.h"
#include "support/arithmetic.h"
#include "support/helper_threads.h"
#include "support/metrics.h"

namespace markstep::frontend {
namespace {

void count_mirrored(ByteRange range) {
  static Counter& mirrored = counter("MirroredBytes");
  mirrored.add(range.size());
}

void copy_range(ByteRange range, const std::byte* from, std::byte* to) {
  if (!range.is_empty())
    copy_bytes(to + range.first, from + range.first, range.size(), host_threads());
}

// Another process may be writing other elements, so only those that have changed are stored.
template <int64_t kWidth>
void copy_changed(ByteRange range, const std::byte* now, const std::byte* before, std::byte* to) {
  for (int64_t at = range.first; at < range.end; at += kWidth) {
    if (std::memcmp(now + at, before + at, kWidth) != 0) std::memcpy(to + at, now + at, kWidth);
  }
}

auto copy_changed_for(DType dtype) {
  switch (size_of(dtype)) {
      // clang-format off
    case 1: return copy_changed<1>;
    case 2: return copy_changed<2>;
    case 4: return copy_changed<4>;
    default: return copy_changed<8>;
      // clang-format on
  }
}

}  // namespace

HostMirror::HostMirror(Trace& trace, int64_t bytes, DType dtype)
    : trace_(trace),
      bytes_(bytes),
      dtype_(bytes % size_of(dtype) == 0 ? dtype : DType::kU8),
      agreed_(allocate(bytes)) {}

std::byte* HostMirror::host() const {
  return pinned_ ? static_cast<std::byte*>(pinned_.mutable_data()) : memory_.get();
}

ByteRange HostMirror::whole_elements(ByteRange range) const {
  if (range.is_empty()) return {};
  const int64_t width = size_of(dtype_);
  return {range.first / width * width, round_up(range.end, width)};
}

c10::Storage HostMirror::lend(ByteRange range) {
  const bool is_whole = range.size() == bytes_;
  if (pinned_) {
    if (is_whole) return pinned_;
    return owning_storage(Memory(host() + range.first, [kept = pinned_](std::byte* /*part*/) {}),
                          range.size());
  }
  if (!memory_) memory_ = allocate(bytes_);
  if (is_whole && whole_) {
    // Resizing it, or moving it to shared memory, ends its part in the sharing.
    c10::Storage known(whole_->lock());
    if (known && known.data() == memory_.get()) return known;
  }
  c10::Storage lent = resizable_storage(Memory(memory_, host() + range.first), range.size());
  if (is_whole) whole_.emplace(lent.getWeakStorageImpl());
  return lent;
}

void HostMirror::pin(c10::Storage whole) {
  pinned_ = std::move(whole);
  pinned_.unsafeGetStorageImpl()->set_resizable(false);
  memory_ = nullptr;
}

void HostMirror::adopt(StorageState& contents, c10::Storage whole) {
  pin(std::move(whole));
  shared_ = {0, bytes_};
  replace_value(contents);
}

void HostMirror::replace_value(StorageState& contents) {
  // The value keeps its shape, so that the graphs that read it stay the same.
  const Type type = current_ && current_->type.bytes() == bytes_
                        ? Type{current_->type.dtype, current_->type.shape}
                        : Type{dtype_, {bytes_ / size_of(dtype_)}};
  auto next = std::make_shared<Buffer>(type, allocate(bytes_));
  if (shared_.size() != bytes_) copy_buffer_bytes(current_.get(), bytes_, next->memory.get());
  copy_range(shared_, host(), next->memory.get());
  copy_range(shared_, next->memory.get(), agreed_.get());
  trace_.assign(contents, current_ = std::move(next));
}

// Another thread's write is still on its way to the host, so only the changed bytes may be
// replaced.
void HostMirror::record_host_writes(StorageState& contents, ByteRange range) {
  const int64_t size = range.size();
  StorageState bytes{std::make_shared<Buffer>(Type{DType::kU8, {size}}, allocate(size))};
  StorageState mask{std::make_shared<Buffer>(Type{DType::kBool, {size}}, allocate(size))};
  std::byte* now = bytes.buffer->memory.get();
  std::byte* before = agreed_.get() + range.first;
  std::memcpy(now, host() + range.first, size);
  std::transform(now, now + size, before, mask.buffer->memory.get(),
                 [](std::byte a, std::byte b) { return static_cast<std::byte>(a != b); });
  const StorageRef storage{&contents, bytes_};
  const Geometry view{DType::kU8, {size}, {1}, range.first};
  write_view(trace_, storage, view,
             where(trace_.read(mask), trace_.read(bytes), read_view(trace_, storage, view)));
  std::memcpy(before, now, size);
}

void HostMirror::take_host_writes(StorageState& contents, ByteRange checked) {
  const ByteRange range = whole_elements(checked).overlap(shared_);
  if (range.is_empty()) return;
  count_mirrored(range);
  if (std::memcmp(host() + range.first, agreed_.get() + range.first, range.size()) == 0) return;
  if (is_current(contents)) {
    replace_value(contents);
  } else {
    record_host_writes(contents, range);
  }
}

std::array<ByteRange, 2> HostMirror::new_ranges(ByteRange added) const {
  const ByteRange all = shared_.hull(whole_elements(added));
  if (shared_.is_empty()) return {all, {}};
  return {ByteRange{all.first, shared_.first}, ByteRange{shared_.end, all.end}};
}

bool HostMirror::settle(const StorageState& contents, ByteRange added) {
  if (!is_current(contents) || !std::ranges::all_of(new_ranges(added), &ByteRange::is_empty))
    return false;
  used_ = {};
  return true;
}

Geometry HostMirror::needed_view(const StorageState& contents, ByteRange added) const {
  ByteRange needed = is_current(contents) ? ByteRange{} : used_.overlap(shared_);
  for (const ByteRange range : new_ranges(added)) needed = needed.hull(range);
  const int64_t width = size_of(dtype_);
  return {dtype_, {needed.size() / width}, {1}, needed.is_empty() ? 0 : needed.first / width};
}

void HostMirror::take_device_writes(const StorageState& contents, const c10::Storage& value,
                                    ByteRange added) {
  const auto* now = static_cast<const std::byte*>(value.data());
  if (!is_current(contents)) {
    const ByteRange written = used_.overlap(shared_);
    count_mirrored(written);
    copy_changed_for(dtype_)(written, now, agreed_.get(), host());
    copy_range(written, now, agreed_.get());
  }
  for (const ByteRange range : new_ranges(added)) {
    count_mirrored(range);
    copy_range(range, now, host());
    copy_range(range, now, agreed_.get());
  }
  shared_ = shared_.hull(whole_elements(added));
  used_ = {};
  current_ = contents.buffer;
}

}  // namespace markstep::frontend
