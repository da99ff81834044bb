// The host's side of a storage that is shared with NumPy, DLPack or other processes.
//
// The device holds values in layouts and at addresses of its own, and nothing tells it when the
// host writes. So the host gets memory of its own, and a second copy holds the bytes on which the
// two sides last agreed. Comparing either side with that copy finds its writes.
//
// Only the range that the host can see is kept up, so an array of one row costs one row.
#pragma once

#include <algorithm>

#include "runtime/host_tensor.h"
#include "runtime/trace.h"

namespace markstep::frontend {

struct ByteRange {
  int64_t first = 0, end = 0;

  static ByteRange of(const Geometry& view) {
    return view.numel() == 0 ? ByteRange{}
                             : ByteRange{view.offset * size_of(view.dtype), view.end_byte()};
  }

  bool is_empty() const { return first >= end; }
  int64_t size() const { return is_empty() ? 0 : end - first; }
  ByteRange overlap(ByteRange other) const {
    return {std::max(first, other.first), std::min(end, other.end)};
  }
  ByteRange hull(ByteRange other) const {
    if (is_empty() || other.is_empty()) return is_empty() ? other : *this;
    return {std::min(first, other.first), std::max(end, other.end)};
  }
};

// The caller holds the device's lock.
class HostMirror {
 public:
  // The device's writes reach the host in whole elements of `dtype`.
  HostMirror(Trace& trace, int64_t bytes, DType dtype);

  // A CPU storage on a range. Its bytes are set once `take_device_writes` has added that range.
  c10::Storage lend(ByteRange range);
  // Keeps the sharing for good. `whole` was lent, and its memory may move later.
  void pin(c10::Storage whole);
  // The same for memory that the host had before. It gives the device its first value.
  void adopt(StorageState& contents, c10::Storage whole);
  // Whether the host can still reach its side.
  bool is_borrowed() const { return pinned_ || memory_.use_count() > 1; }
  // Whether the host never got any bytes, since the wait for them raised.
  bool is_abandoned() const { return shared_.is_empty() && !is_borrowed(); }

  // Whether the host has all of the device's writes.
  bool is_current(const StorageState& contents) const {
    return contents.pending == kNoValue && contents.buffer == current_;
  }
  // Gives the device what the host has written within `checked`, and perhaps elsewhere.
  void take_host_writes(StorageState& contents, ByteRange checked);

  // An op may be about to write this range.
  void note_use(ByteRange range) { used_ = used_.hull(whole_elements(range)); }
  // Returns whether the host has all that it needs, and if so forgets the uses.
  bool settle(const StorageState& contents, ByteRange added);
  // The part of the device's value that `take_device_writes` reads.
  Geometry needed_view(const StorageState& contents, ByteRange added) const;
  // `value` has the bytes of `contents`. From now on the host sees `added` too.
  void take_device_writes(const StorageState& contents, const c10::Storage& value, ByteRange added);

 private:
  std::byte* host() const;
  ByteRange whole_elements(ByteRange range) const;
  // What lies before and after the shared range, once that includes `added`.
  std::array<ByteRange, 2> new_ranges(ByteRange added) const;
  void replace_value(StorageState& contents);
  void record_host_writes(StorageState& contents, ByteRange range);

  Trace& trace_;  // The device's.
  int64_t bytes_;
  DType dtype_;
  Memory memory_;        // The host's side. Each storage that was lent holds it too.
  c10::Storage pinned_;  // It takes the place of `memory_`.
  // Tensors that cover the device's storage stay on one storage, so that a save keeps them tied.
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> whole_;
  Memory agreed_;
  BufferPtr current_;  // The device's value when it was last equal to `agreed_`.
  ByteRange shared_, used_;
};

}  // namespace markstep::frontend
