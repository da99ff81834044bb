#pragma once

#include <cstring>

#include "backends/cpu/emit/implementation.h"
#include "backends/cpu/passes/iteration.h"

namespace markstep::cpu {

// Writes `count` bytes on all threads: those at `from`, or zeros if that is null.
inline void fill_bytes(std::byte* to, const std::byte* from, int64_t count, ThreadPool& workers) {
  const auto fill_lines = [=](int64_t first_line, int64_t last_line) {
    const int64_t first = first_line * kAlignment;
    const int64_t length = std::min<int64_t>(last_line * kAlignment, count) - first;
    if (from == nullptr) {
      std::memset(to + first, 0, length);
    } else {
      std::memcpy(to + first, from + first, length);
    }
  };
  kernels::for_each_range(workers, ceil_div(count, kAlignment), kAlignment / sizeof(float),
                          fill_lines);
}

// A copy between two sets of strides, in the destination's order and with as few axes as will do.
// It does nothing if both addresses are the same, as they are when an op works in place.
class StridedCopy {
 public:
  StridedCopy(const Site& site, const Type& type, const Dims& from, const Dims& to)
      : copy_(site.kernels.copy), count_(type.numel()) {
    if (count_ == 0) return;
    const Dims order = memory_order(type.shape, to);
    const Walk source(type.shape, order, from), destination(type.shape, order, to);
    Cuts cuts;
    cuts.add(source);
    cuts.add(destination);
    spec_ = {size_of(type.dtype), cuts.shape(count_), cuts.strides(source, count_),
             cuts.strides(destination, count_)};
  }

  // From a node's first input to its result.
  explicit StridedCopy(const Site& site)
      : StridedCopy(site, site.result(), site.strides(0), site.result().strides()) {}

  void operator()(const std::byte* from, std::byte* to, ThreadPool& workers) const {
    if (count_ != 0 && from != to) copy_(spec_, from, to, workers);
  }

 private:
  decltype(kernels::Kernels::copy) copy_;
  int64_t count_;
  kernels::CopySpec spec_{};
};

}  // namespace markstep::cpu
